"""Training joint factor analysis, and its y- and z-vectors."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from sv.errors import UserError
from sv.files.models import Arrays, read_arrays, read_description, write_part
from sv.files.prompts import read_prompts
from sv.files.tables import write_table
from sv.files.utterances import Utterance
from sv.methods.backends.transforms import LengthNorm
from sv.methods.mixtures import jfa
from sv.methods.mixtures.jfa import Jfa, JfaPosterior
from sv.methods.mixtures.settings import JfaSettings, Selection
from sv.methods.processor import Processor
from sv.stages.archives import Compute, compute_tables
from sv.stages.frames import Frames, origin
from sv.stages.groups import GroupReader
from sv.stages.iterations import iterate
from sv.stages.jobs import Jobs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JfaModel:
    settings: JfaSettings
    reader: GroupReader
    parameters: Jfa

    def save(self, folder: Path) -> None:
        self.reader.save(folder)
        write_part(folder, "jfa", self.settings.model_dump(), vars(self.parameters))

    @classmethod
    def load(cls, folder: Path) -> Self:
        settings, arrays = JfaSettings.parse(read_description(folder, "jfa")), read_arrays(folder, "jfa")
        reader = GroupReader.load(folder, settings.only(Selection))
        shape = reader.codebook.means.shape
        expected = {
            "means": (reader.vocabulary_size, *shape),
            "channel": (*shape, settings.channel_rank),
            "speaker": (*shape, settings.speaker_rank),
            "diagonal": shape,
        }
        if {name: array.shape for name, array in arrays.items()} != expected:
            raise UserError(f"{folder}: jfa.yaml and its arrays do not fit each other")
        return cls(settings, reader, Jfa(**arrays))

    @property
    def shape(self) -> tuple[int, int]:
        """Of a vector, before it is flattened: (words, dim)."""
        dim = self.settings.speaker_rank if self.settings.vector == "y" else self.parameters.diagonal.size
        return self.reader.vocabulary_size, dim

    @property
    def tag(self) -> str:
        """By which a back end knows the model that it was trained for."""
        return origin(self.settings.vector, *(array.tobytes() for _, array in sorted(vars(self.parameters).items())))

    def models(self, frames: Frames, enrolments: Sequence[Sequence[str]]) -> np.ndarray:
        """(enrolments, words * dim). Each word's part is length-normalised, or zero if the word was not said."""
        posterior, vectors = JfaPosterior(self.parameters), np.zeros((len(enrolments), *self.shape), np.float32)
        for vector, group in zip(vectors, self.reader.read(frames, enrolments), strict=True):
            factors = getattr(posterior(group), self.settings.vector)
            vector[group.words] = LengthNorm().transform(factors.reshape(len(factors), -1))
        return vectors.reshape(len(vectors), -1)

    def tests(self, frames: Frames, keys: Sequence[str]) -> np.ndarray:
        return self.models(frames, [[key] for key in keys])


def train_jfa(folder: Path, codebook: Path, out: Path, settings: JfaSettings, jobs: Jobs) -> None:
    frames, processor = Frames(folder), Processor(jobs.count)
    reader = GroupReader.load(codebook, settings.only(Selection))
    reader.require(frames)
    prompts = read_prompts(frames.data, folder) if settings.by_text else {}
    classes = defaultdict(list)
    for key in frames.ids:
        classes[frames.data.utt2spk[key], *prompts.get(key, ())].append(key)
    if not 1 < len(classes) < len(frames.ids):
        raise UserError(f"{folder}: JFA needs two or more speakers, and some with several recordings")
    # A recording's sums are smaller than its features, so they are held for all the iterations.
    groups = list(processor.map(lambda keys: next(reader.read(frames, [keys])), classes.values()))
    log.info(f"{len(frames.ids)} recordings in {len(groups)} groups")

    def improve(iteration: int, state: Arrays) -> tuple[Arrays, float]:
        model, bound = jfa.improve(Jfa(**state), groups, processor, settings.update_diagonal)
        return vars(model), bound

    def start() -> Arrays:
        return vars(Jfa.start(groups, reader.vocabulary_size, settings))

    JfaModel(settings, reader, Jfa(**iterate(start, improve, settings.iterations, out, jobs))).save(out)


def extract_jfa(model_path: Path, folder: Path, out: Path, jobs: Jobs) -> None:
    model, frames = JfaModel.load(model_path), Frames(folder)

    def prepare(shard: Sequence[Utterance]) -> Compute:
        keys = [utterance.id for utterance in shard]
        blocks = (model.tests(frames, keys[block]) for block in Processor().blocks(len(keys), 128))
        vectors = (vector for block in blocks for vector in block)
        return lambda utterance: {"embeddings.scp": next(vectors)}

    write_table(out / "embeddings.scp", compute_tables(prepare, frames.utterances(), out, 0, jobs)["embeddings.scp"])
    write_table(out / "utt2spk", frames.data.utt2spk)
