"""Training i-vector extractors, and applying them. One process works on threads, so the model is held once."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sv.errors import UserError
from sv.files.alignments import MAX_SENONES, FrameTable
from sv.files.models import Arrays
from sv.methods.mixtures import factors
from sv.methods.mixtures.factors import FactorPosterior, Statistics, Subspace, baum_welch
from sv.methods.mixtures.gmm import Gmm, Moments
from sv.methods.mixtures.posteriors import Responsibilities
from sv.methods.mixtures.settings import IvectorSettings, Selection
from sv.methods.mixtures.ubm import CHUNK
from sv.methods.processor import Processor, choose_processor
from sv.stages.features import stored_front_end
from sv.stages.frames import Marked, TrainingFrames
from sv.stages.iterations import iterate, summed
from sv.stages.ivector_model import Description, IvectorModel, load_ivector_model, subspace_arrays, subspace_from
from sv.stages.jobs import Jobs
from sv.stages.training_speakers import read_training_speakers, write_training_speakers
from sv.stages.ubm import load_ubm, ubm_origin

if TYPE_CHECKING:
    from scipy.sparse import csr_array

GROUP = 32  # utterances that a thread takes at a time
TYPICAL_DIM = 100  # for budgeting memory


class Assignment:
    """Gives speech frames their posteriors, from tables if there are any and otherwise from the UBM."""

    def __init__(
        self, ubm: Gmm | None, tables: Sequence[FrameTable], classes: int, selection: Selection, processor: Processor
    ) -> None:
        if not (ubm or tables):
            raise UserError("there is no UBM, so the senone posteriors must be given with --posteriors")
        for table in tables:
            if table.stated_size not in (None, classes):
                raise UserError(f"{table.path} has {table.stated_size} senones, but the model has {classes}")
        self.tables, self.classes, self.selection, self.processor = tables, classes, selection, processor
        self.ubm = Responsibilities(ubm, processor) if ubm and not tables else None

    def __call__(self, group: Sequence[Marked]) -> tuple[np.ndarray, "csr_array", np.ndarray]:
        """The speech frames of the utterances, their posteriors, and where each utterance ends."""
        from scipy.sparse import vstack

        speech = [utterance.speech for utterance in group]
        frames = np.concatenate(speech)
        if self.ubm:
            chunks = np.array_split(frames, -(-len(frames) // CHUNK))
            parts = [self.ubm.posteriors(x, self.selection.num_gselect, self.selection.min_post)[0] for x in chunks]
        else:
            parts = [self._given(utterance) for utterance in group]
        return frames, parts[0] if len(parts) == 1 else vstack(parts, "csr"), np.cumsum(list(map(len, speech)))

    def statistics(self, utterances: Iterable[Marked]) -> Iterator[Statistics]:
        def accumulate(group: Sequence[Marked]) -> list[Statistics]:
            return baum_welch(*self(group))

        size = 4 * GROUP * self.classes * TYPICAL_DIM
        return chain.from_iterable(self.processor.map(accumulate, groups(utterances, GROUP), result_bytes=size))

    def _given(self, utterance: Marked) -> "csr_array":
        """They may cover all the frames, or only the speech."""
        table = next((table for table in self.tables if utterance.id in table.index), self.tables[0])
        posteriors = table.posteriors(utterance.id, self.classes)
        if posteriors.shape[0] == len(utterance.speech):
            return posteriors
        if utterance.marks is not None and posteriors.shape[0] == len(utterance.marks):
            return posteriors[utterance.marks]
        raise UserError(
            f"{table.path}: {utterance.id} has {posteriors.shape[0]} frames, but its features have "
            f"{len(utterance.speech)}; both need one frame_shift and snip_edges, and the features vad=mark"
        )


def groups(utterances: Iterable[Marked], limit: int) -> Iterator[list[Marked]]:
    """Up to `limit` utterances, and fewer where they are long."""
    group: list[Marked] = []
    size = 0
    for utterance in utterances:
        group.append(utterance)
        size += len(utterance.speech)
        if len(group) == limit or size >= CHUNK:
            yield group
            group, size = [], 0
    if group:
        yield group


def train_ivectors(
    folders: Sequence[Path],
    out: Path,
    ubm_path: Path | None,
    posteriors: Sequence[Path],
    initial: Path | None,
    settings: IvectorSettings,
    jobs: Jobs,
) -> None:
    data, processor = TrainingFrames(folders), choose_processor(settings.device, jobs.count)
    given = [load_ivector_model(initial)] if initial else []  # In a list, so that `start` can let go of it.
    ubm = load_ubm(ubm_path) if ubm_path else given[0].ubm if given else None
    if not (ubm or posteriors):
        raise UserError("give a --ubm, or senone --posteriors")
    if ubm and ubm_path:
        data.first.require(ubm.dim, ubm_origin(ubm_path), ubm_path)
    tables = [FrameTable(path, "post.scp") for path in posteriors]
    classes = len(ubm) if ubm else _count_senones(tables)
    if given:
        count, dim, rank = given[0].subspace.loadings.shape
        data.first.require(dim, given[0].description.origin, initial)
        if (ubm and count != classes) or ("rank" in settings.model_fields_set and rank != settings.rank):
            raise UserError(f"{initial} has {count} Gaussians and rank {rank}, which the UBM or rank= contradicts")
        classes = count
    assignment = Assignment(ubm, tables, classes, settings, processor)

    def total_moments() -> Moments:
        def moments(group: Sequence[Marked]) -> Moments:
            return Moments.of(*assignment(group)[:2], full=settings.full_covariance)

        size = 8 * classes * data.first.dim**2

        def gather(part: range) -> Sequence[Any]:
            return reduce(Moments.add, processor.map(moments, groups(data.read(part), CHUNK), size)).as_tuple()

        return Moments(*summed(gather, len(data.utterances), jobs))

    def start() -> Arrays:
        totals = total_moments() if settings.update_variances else None
        if given:
            subspace = given.pop().subspace
        else:
            gaussians = ubm or (totals or total_moments()).estimate()
            subspace = Subspace.random(gaussians, settings.rank, np.random.default_rng(settings.seed))
        if not totals:
            return subspace_arrays(subspace)
        gaussians = subspace.gaussians.full() if settings.full_covariance else subspace.gaussians.diagonal()
        sums = {f"totals.{name}": getattr(totals, name) for name in ("counts", "first", "second")}
        return subspace_arrays(Subspace(gaussians, subspace.loadings)) | sums

    def improve(iteration: int, state: Arrays) -> tuple[Arrays, float]:
        totals = None
        if settings.update_variances:
            totals = Moments(state["totals.counts"], state["totals.first"], state["totals.second"])
        old, count = subspace_from(state), len(data.utterances)
        sums = summed(lambda part: factors.expect(old, assignment.statistics(data.read(part)), processor), count, jobs)
        subspace, objective = factors.maximise(old, factors.Sums(*sums), processor, totals)
        return state | subspace_arrays(subspace), objective

    subspace = subspace_from(iterate(start, improve, settings.iterations, out, jobs))
    description = Description(
        features=stored_front_end(data.first.folder), origin=data.first.origin, **dict(settings.only(Selection))
    )
    IvectorModel(description, subspace, ubm).save(out)
    speakers = {speaker for frames in data.sets for speaker in frames.data.utt2spk.values()}
    if initial:
        speakers |= read_training_speakers(initial)
    write_training_speakers(out, speakers)


class IvectorInference:
    def __init__(self, model: IvectorModel, posteriors: Path | None, processor: Processor) -> None:
        tables = [FrameTable(posteriors, "post.scp")] if posteriors else []
        self.assignment = Assignment(model.ubm, tables, len(model.subspace.gaussians), model.description, processor)
        self.subspace, self.processor = model.subspace, processor

    def __call__(self, utterances: Iterable[Marked]) -> list[np.ndarray]:
        batches = self._posterior.means(self.assignment.statistics(utterances))
        return [vector for batch in batches for vector in self.processor.get(batch)]

    @cached_property
    def _posterior(self) -> FactorPosterior:
        """It is large, so it is made where the shards run."""
        return FactorPosterior(self.subspace, self.processor)


def _count_senones(tables: Sequence[FrameTable]) -> int:
    """As stated beside the table, or else as seen in it."""
    seen = (table.posteriors(key, MAX_SENONES).indices.max() + 1 for table in tables for key in table.index)
    return tables[0].stated_size or int(max(seen))
