"""The GMM-HMM aligner applied to files: training it, aligning transcripts, and tying senones."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from sv.errors import BadAudio, UserError, some
from sv.files.alignments import SIZE_FILE, FrameTable, encode_alignment
from sv.files.ark import write_archive
from sv.files.lexicon import read_lexicon
from sv.files.models import Arrays, read_arrays, read_description, write_part
from sv.files.tables import Table, write_table
from sv.files.utterances import Utterance
from sv.methods.acoustic import aligner
from sv.methods.acoustic.aligner import Hmm, Progress, ViterbiTraining
from sv.methods.acoustic.projection import Projection
from sv.methods.acoustic.settings import AlignerSettings, Tying
from sv.methods.acoustic.transcripts import Lexicon
from sv.methods.processor import Processor
from sv.stages.archives import Compute, Entries, compute_tables
from sv.stages.features import stored_front_end
from sv.stages.frames import Frames
from sv.stages.iterations import iterate
from sv.stages.jobs import Jobs

log = logging.getLogger(__name__)


def train_aligner(folder: Path, lexicon_path: Path, out: Path, settings: AlignerSettings, jobs: Jobs) -> None:
    frames, lexicon = Frames(folder), Lexicon(read_lexicon(lexicon_path))
    texts = read_transcripts(frames)
    log.info(check_vocabulary(texts, lexicon, lexicon_path))
    utterances, transcripts, size = [], [], 0
    for key in np.random.default_rng(settings.seed).permutation(frames.ids):
        features, transcript = frames.all(key), lexicon.compile(texts[key].split())
        try:
            aligner.check_length(features, transcript)
        except BadAudio:
            continue  # `align` lists these.
        utterances.append(features)
        transcripts.append(transcript)
        if (size := size + len(features)) >= settings.max_frames:
            break
    if not utterances:
        raise UserError(f"{folder}: no utterance can be aligned with its transcript")
    training = ViterbiTraining(utterances, transcripts, len(lexicon.phones), settings, Processor(jobs.count))

    def improve(iteration: int, state: Arrays) -> tuple[Arrays, float]:
        progress, objective = training.improve(iteration, Progress(**state))
        return progress._asdict(), objective

    count = settings.monophone_iterations + settings.triphone_iterations
    last = Progress(**iterate(lambda: training.start()._asdict(), improve, count, out, jobs))
    arrays = {"projection": last.projection, **vars(Hmm.of(last.table, last.mixtures))}
    write_part(out, "aligner", {"origin": frames.origin, "splice": settings.splice, "phones": lexicon.phones}, arrays)
    shutil.copyfile(lexicon_path, out / "lexicon.txt")


def load_aligner(model: Path, frames: Frames) -> tuple[Lexicon, Projection, Hmm]:
    description, arrays = read_description(model, "aligner"), read_arrays(model, "aligner")
    lexicon = Lexicon(read_lexicon(model / "lexicon.txt"))
    if lexicon.phones != description["phones"]:
        raise UserError(f"{model}: the phones of lexicon.txt are not those that the model was trained with")
    projection = Projection(arrays["projection"], int(description["splice"]))
    frames.require(projection.input_dim, description["origin"], model)
    return lexicon, projection, Hmm(arrays["table"], arrays["coefficients"])


def read_transcripts(frames: Frames) -> Table:
    texts, front_end = frames.data.tables.get("text", {}), stored_front_end(frames.folder)
    if missing := [key for key in frames.ids if key not in texts]:
        raise UserError(f"{frames.folder / 'text'} has no transcript for {some(missing)}")
    if front_end and front_end.vad == "drop":
        raise UserError(f"{frames.folder}: alignment needs every frame; make the features with vad=mark or vad=none")
    return texts


def check_vocabulary(texts: Table, lexicon: Lexicon, path: Path) -> str:
    """Returns a summary. Words that the lexicon lacks are modelled as noise, but not if they are most."""
    words = Counter(word for text in texts.values() for word in text.split())
    unknown = [word for word, _ in words.most_common() if word not in lexicon]
    share = sum(map(words.__getitem__, unknown)) / max(1, words.total())
    summary = f"{share:.1%} of the spoken words are not in {path}" + (
        f", such as {', '.join(unknown[:3])}" * bool(share)
    )
    if share > 0.5:
        raise UserError(summary)
    return summary


def align(model: Path, folder: Path, out: Path, max_dropped: float, jobs: Jobs) -> None:
    frames = Frames(folder)
    lexicon, projection, hmm = load_aligner(model, frames)
    texts, front_end = read_transcripts(frames), stored_front_end(folder)
    shift = front_end.frame_shift / 1000 if front_end else 0.01

    def compute(utterance: Utterance) -> Entries:
        words = texts[utterance.id].split()
        triphones, places, total = hmm.align(projection(frames.all(utterance.id)), lexicon.compile(words))
        lines, start = [], 0
        for place, run in groupby(places.tolist()):
            length = len(list(run))
            if place >= 0:
                lines.append(f"{utterance.id} 1 {start * shift:.2f} {length * shift:.2f} {words[place]}\n")
            start += length
        return {"triphones.scp": encode_alignment(triphones), "loglikes": f"{total / start:.4f}", "ctm": "".join(lines)}

    def prepare(shard: Sequence[Utterance]) -> Compute:
        return compute

    tables = compute_tables(prepare, frames.utterances(), out, max_dropped, jobs, startup=1.5)
    ctm = tables.pop("ctm")
    (out / "words.ctm").write_text("".join(ctm[key] for key in sorted(ctm)), "utf-8")
    for name, table in tables.items():
        write_table(out / name, table)


def tie_senones(model: Path, folder: Path, aligned: Path, out: Path, settings: Tying) -> None:
    frames = Frames(folder)
    lexicon, projection, hmm = load_aligner(model, frames)
    triphones = FrameTable(aligned / "triphones.scp", "")

    def projected(key: str) -> tuple[np.ndarray, np.ndarray]:
        features, states = frames.aligned(key, triphones, senones=False)
        if states.max(initial=0) >= hmm.table.size:
            raise UserError(f"{triphones.path} was not made by {model}, which has fewer phones")
        return projection(features), states

    table = aligner.tie(map(projected, triphones.index), len(lexicon.phones), settings).reshape(-1)
    write_archive(out, "ali", ((key, encode_alignment(table[triphones.alignment(key)])) for key in triphones.index))
    (out / SIZE_FILE).write_text(f"{table.max() + 1}\n")
