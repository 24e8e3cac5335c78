"""Training a tied-mixture HMM, cutting recordings into the words of their prompts, and checking the prompts."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from sv.errors import UserError, some
from sv.files.alignments import encode_alignment
from sv.files.ark import files_named, find_ark
from sv.files.embeddings import find_rows
from sv.files.models import Arrays, read_arrays, read_description, write_part
from sv.files.prompts import number_words, read_prompts, vocabulary
from sv.files.tables import read_table, write_table
from sv.files.trials import read_trials, write_scores
from sv.files.utterances import Utterance
from sv.methods.acoustic.tied import SILENCE, TiedMixture, TiedSettings
from sv.methods.features.pipeline import speech_frames
from sv.methods.processor import Processor
from sv.stages.archives import Compute, Dropping, Entries, compute_tables
from sv.stages.features import stored_front_end
from sv.stages.frames import MAX_SILENT, RECORD, Frames
from sv.stages.iterations import iterate
from sv.stages.jobs import Jobs
from sv.stages.ubm import as_arrays, from_arrays, load_ubm, ubm_origin

log = logging.getLogger(__name__)

PROMPT_SCORES, WORDS = "utt2prompt_score", "words.txt"
BLOCK = 64  # utterances that a thread takes at a time


@dataclass(frozen=True)
class WordHmm:
    mixture: TiedMixture
    words: list[str]
    origin: str | None  # of the features that it was trained on

    def save(self, folder: Path) -> None:
        arrays = as_arrays(codebook=self.mixture.codebook) | {"weights": self.mixture.weights}
        write_part(folder, "hmm", {"words": " ".join(self.words), "origin": self.origin}, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        description, arrays = read_description(folder, "hmm"), read_arrays(folder, "hmm")
        words, weights = str(description.get("words") or "").split(), arrays.get("weights", np.empty(0))
        if not 0 < len(words) < len(weights) or (len(weights) - 1) % len(words):
            raise UserError(f"{folder}: hmm.yaml and its arrays do not fit each other")
        mixture = TiedMixture(from_arrays(arrays, "codebook"), weights, (len(weights) - 1) // len(words))
        return cls(mixture, words, description.get("origin"))

    @property
    def state_words(self) -> dict[str, str]:
        """Each word's first and last state, by which alignments show whose they are."""
        length = self.mixture.length
        return {word: f"{1 + number * length} {(number + 1) * length}" for number, word in enumerate(self.words)}


def train_hmm(folder: Path, ubm_path: Path, out: Path, settings: TiedSettings, jobs: Jobs) -> None:
    frames, codebook, processor = Frames(folder), load_ubm(ubm_path).diagonal(), Processor(jobs.count)
    frames.require(codebook.dim, ubm_origin(ubm_path), ubm_path)
    texts = read_prompts(frames.data, folder)
    words = vocabulary(texts, folder)
    prompts, flat = number_words(texts, words, folder), TiedMixture.flat(codebook, len(words), settings.states)

    def reestimate(mixture: TiedMixture, first: bool) -> tuple[Arrays, float]:
        short: list[str] = []

        def gather(block: slice) -> tuple[np.ndarray, float]:
            occupancy, log_likelihood = np.zeros(mixture.weights.shape), 0.0
            for key in frames.ids[block]:
                features, prompt = frames.all(key), prompts[key]
                if len(features) < len(prompt) * settings.states:
                    short.append(key)
                    continue
                densities, peaks = mixture.densities(features)
                if first:
                    states = mixture.spread_evenly(features[:, 0], prompt)
                else:
                    states, _, total = mixture.align(mixture.scores(densities), prompt)
                    log_likelihood += total + peaks
                occupancy += mixture.occupancy(densities, states)
            return occupancy, log_likelihood

        occupancy, log_likelihood = np.zeros(mixture.weights.shape), 0.0
        for own, total in processor.map(gather, processor.blocks(len(frames.ids), BLOCK)):
            occupancy, log_likelihood = occupancy + own, log_likelihood + total
        if len(short) > MAX_SILENT * len(frames.ids):
            raise UserError(
                f"many utterances are too short for their prompts at states={settings.states}: {some(sorted(short))}"
            )
        if short and first:
            log.warning(f"leaving out utterances that are too short for their prompts: {some(sorted(short))}")
        return {"weights": mixture.estimate(occupancy, settings.smoothing).weights}, log_likelihood / occupancy.sum()

    def improve(iteration: int, state: Arrays) -> tuple[Arrays, float]:
        return reestimate(replace(flat, weights=state["weights"]), first=False)

    state = iterate(lambda: reestimate(flat, first=True)[0], improve, settings.iterations, out, jobs)
    WordHmm(replace(flat, weights=state["weights"]), words, frames.origin).save(out)


def align_words(hmm_path: Path, folder: Path, out: Path, settings: Dropping, jobs: Jobs) -> None:
    hmm, frames, front_end = WordHmm.load(hmm_path), Frames(folder), stored_front_end(folder)
    mixture, shift = hmm.mixture, front_end.frame_shift / 1000 if front_end else 0.01
    frames.require(mixture.codebook.dim, hmm.origin, hmm_path)
    if front_end and front_end.vad == "drop":
        raise UserError(f"{folder} has lost its pauses, which the HMM needs; make features with vad=none or vad=mark")
    prompts = number_words(read_prompts(frames.data, folder), hmm.words, folder)

    def compute(utterance: Utterance) -> Entries:
        features, prompt = speech_frames(frames.all(utterance.id), None), prompts[utterance.id]
        scores = mixture.scores(mixture.densities(features)[0])
        alignment = mixture.align(scores, prompt)
        spans = [np.flatnonzero(alignment.places == place) for place in range(len(prompt))]
        return {
            "ali.scp": encode_alignment(alignment.states),
            "vad.scp": (alignment.states != SILENCE).astype(np.float32),
            "utt2num_frames": len(features),
            PROMPT_SCORES: f"{mixture.prompt_score(scores, alignment):.6f}",
            "ctm": "\n".join(
                f"{utterance.id} 1 {span[0] * shift:.3f} {len(span) * shift:.3f} {hmm.words[word]}"
                for span, word in zip(spans, prompt, strict=True)
            ),
        }

    def prepare(shard: Sequence[Utterance]) -> Compute:
        return compute

    tables = compute_tables(prepare, frames.utterances(), out, settings.max_dropped, jobs, startup=1)
    ctm = tables.pop("ctm")
    (out / "ctm").write_text("".join(f"{ctm[key]}\n" for key in sorted(ctm)), "utf-8")
    write_table(out / "ali.scp", tables.pop("ali.scp"))
    write_table(out / WORDS, hmm.state_words)
    frames.data.with_frames(tables | {"feats.scp": dict(_locations(frames, sorted(ctm)))}).write(out)
    if (folder / RECORD).exists():
        shutil.copyfile(folder / RECORD, out / RECORD)


def score_prompts(trials_path: Path, folder: Path, out: Path) -> None:
    if not (folder / PROMPT_SCORES).exists():
        raise UserError(f"{folder} has no {PROMPT_SCORES}; make it with sv align-words")
    trials, table = read_trials(trials_path), read_table(folder / PROMPT_SCORES, single=True)
    scores = pl.Series(list(table.values())).cast(pl.Float64, strict=False).to_numpy()
    if not np.isfinite(scores).all():
        raise UserError(
            f"{folder / PROMPT_SCORES}: the score of {list(table)[np.isfinite(scores).argmin()]} is no number"
        )
    write_scores(out, trials, scores[find_rows(trials["test"], pl.Series(list(table)), f"{folder} has not aligned")])


def _locations(frames: Frames, keys: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The lines of feats.scp, as they must read from another folder."""
    for key in keys:
        (name,) = files_named([place := frames.data.tables["feats.scp"][key]])
        yield key, f"{find_ark(name, frames.folder).absolute()}{place.removeprefix(name)}"
