"""The public API for keeping and searching a gallery of speakers."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from sv.errors import BadAudio, UserError, some, suggest
from sv.files.gallery import GalleryRows, read_gallery, write_gallery
from sv.methods.backends.comparing import SpeakerEmbeddings, compute_bayes_threshold
from sv.methods.condition_calibration import ConditionCalibration
from sv.methods.conditions import BAND_KNOTS
from sv.runner.embeddings import Embedding, EmbeddingMetadata
from sv.runner.verifier import Verifier, format_cost
from sv.stages.recording_embedder import Audio

PRINTED_CANDIDATES = 5


@dataclass(frozen=True)
class Candidate:
    speaker: str
    score: float
    llr: float | None


@dataclass(frozen=True)
class Identification:
    """`speaker` is None for an unknown speaker, if `ambiguous`, and if there is no decision, for which `reason` is set.

    The best candidate is first.
    """

    speaker: str | None
    ambiguous: bool  # The speaker is enrolled, but no candidate is far enough ahead of the others.
    threshold: float | None
    calibrated: bool
    prior: float
    miss: float
    false_alarm: float
    candidates: list[Candidate]
    reason: str | None = None

    def __str__(self) -> str:
        best = self.candidates[:PRINTED_CANDIDATES]
        if self.reason:
            lines = [f"{candidate.score:9.3f}  {candidate.speaker}" for candidate in best]
            return "\n".join([*lines, f"no decision: {self.reason}"])
        cost = format_cost(self.prior, self.miss, self.false_alarm)
        header = (
            self.speaker or ("unclear which of them" if self.ambiguous else "none of them"),
            f"log-likelihood ratios, with threshold {self.threshold:.2f} for {cost}",
        )
        return "\n".join([*header, *(f"{candidate.llr:9.2f}  {candidate.speaker}" for candidate in best)])

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


class Gallery:
    """A file of enrolled speakers. The first enrollment creates it, and every change is saved immediately."""

    def __init__(self, verifier: Verifier, path: str | os.PathLike[str]) -> None:
        self.verifier, self.path = verifier, Path(path)

    @property
    def speakers(self) -> list[str]:
        return sorted(set(self._read_rows().names)) if self.path.exists() else []

    def enroll(self, speaker: str, *recordings: Audio, rate: int | None = None) -> int:
        """Add audio or embeddings to a speaker's recordings, skipping duplicates, and return their number."""
        if not (isinstance(speaker, str) and speaker.strip() and speaker.isprintable() and recordings):
            raise UserError("enrolment needs a name on one line, and at least one recording")
        flattened = [recording for argument in recordings for recording in self.verifier.list_recordings(argument)]
        embeddings = self.verifier.resolve_embeddings(flattened, rate)
        for index, embedding in enumerate(embeddings, 1):
            self._check_enrollable(embedding, f"enrollment recording {index}")
        seconds, bandwidths, detectors, _ = zip(*(embedding.metadata for embedding in embeddings), strict=True)
        names = [speaker] * len(embeddings)
        rows = GalleryRows(names, np.array(embeddings), np.array(seconds), np.array(bandwidths), list(detectors))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with _lock_gallery(self.path):
            if self.path.exists():
                rows = self._read_rows().concatenate_rows(rows)
            distinct_rows = {(name, rows.vectors[row].tobytes()): row for row, name in enumerate(rows.names)}
            rows = rows.select_rows(list(distinct_rows.values()))
            write_gallery(self.path, self.verifier.extractor.digest, rows)
        return rows.names.count(speaker)

    def remove(self, speaker: str) -> None:
        remove_speaker(self.path, speaker)

    def identify(self, audio: Audio, *, rate: int | None = None) -> Identification:
        """Search the gallery for the speaker of `audio`, which may also be an embedding."""
        rows = self._read_rows()
        if not rows.names:
            raise UserError(f"nobody is enrolled in {self.path}")
        (test,) = self.verifier.resolve_embeddings([audio], rate)
        variants = self._fill_unknown_bandwidths(rows)
        reason = self.verifier.find_no_decision_reason(test.metadata, "the test recording")
        reason = reason or self._find_enrollment_reason(variants[0])
        results = [self._search_rows(variant, test, reason) for variant in variants]
        if len({(result.speaker, result.ambiguous) for result in results}) == 1:
            if results[0].threshold is not None:
                self._warn_if_unreachable(len(results[0].candidates))
            return results[0]
        speakers = sorted({rows.names[row] for row in np.flatnonzero(np.isnan(rows.bandwidths))})
        reason = (
            f"the result depends on the bandwidth of the recordings of {some(speakers)}, "
            f"which {self.path} does not hold; unenroll these speakers and enroll them again"
        )
        return self._search_rows(rows, test, reason)

    def _warn_if_unreachable(self, candidate_count: int) -> None:
        """The threshold is lowest when all the other candidates have the lowest possible ratio."""
        calibration = self.verifier.scorer.calibration
        if isinstance(calibration, ConditionCalibration):
            llrs = np.full(candidate_count, calibration.min_llr)
            self.verifier.warn_if_unreachable(compute_bayes_threshold(llrs, self.verifier.cost))

    def _check_enrollable(self, embedding: Embedding, label: str) -> None:
        """A recording that the calibration does not cover would prevent every later decision."""
        if embedding.speech_seconds is None or embedding.bandwidth is None:
            raise UserError(f"{label} is an embedding without its speech_seconds and bandwidth, which a gallery stores")
        if self.verifier.calibrated and (reason := self.verifier.find_no_decision_reason(embedding.metadata, label)):
            raise BadAudio(reason)

    def _fill_unknown_bandwidths(self, rows: GalleryRows) -> list[GalleryRows]:
        """Return `rows` with unknown bandwidths set to each of BAND_KNOTS, widest first, if they are needed."""
        calibration, is_unknown = self.verifier.scorer.calibration, np.isnan(rows.bandwidths)
        if not (isinstance(calibration, ConditionCalibration) and is_unknown.any()):
            return [rows]
        coverage = calibration.coverage
        bandwidths = np.clip(BAND_KNOTS[::-1], coverage.min_bandwidth, coverage.max_bandwidth)
        return [rows._replace(bandwidths=np.where(is_unknown, bandwidth, rows.bandwidths)) for bandwidth in bandwidths]

    def _find_enrollment_reason(self, rows: GalleryRows) -> str | None:
        all_metadata = map(EmbeddingMetadata, rows.speech_seconds, rows.bandwidths, rows.speech_detectors)
        for name, metadata in zip(rows.names, all_metadata, strict=True):
            if reason := self.verifier.find_no_decision_reason(metadata, f"a recording of {name}"):
                return f"{reason}; unenroll {name} and enroll them again"
        return None

    def _search_rows(self, rows: GalleryRows, test: Embedding, reason: str | None) -> Identification:
        """With a `reason` for making no decision, only rank the candidates by score."""
        names, speaker_indices = np.unique(rows.names, return_inverse=True)
        enrolled = SpeakerEmbeddings.from_recordings(
            rows.vectors, rows.speech_seconds, rows.bandwidths, speaker_indices
        )
        scores, sides = self.verifier.score_candidates(enrolled, test)
        cost = self.verifier.cost
        if reason:
            order = np.argsort(-scores, kind="stable")
            candidates = [Candidate(str(names[index]), float(scores[index]), None) for index in order]
            return Identification(None, False, None, self.verifier.calibrated, *cost, candidates, reason)
        llrs = self.verifier.scorer.compute_llrs(scores, sides)
        order = np.lexsort((-scores, -llrs))  # Ratios at their bound may be equal.
        candidates = [Candidate(str(names[index]), float(scores[index]), float(llrs[index])) for index in order]
        threshold = compute_bayes_threshold(llrs, cost)
        if llrs.max() >= threshold:
            return Identification(candidates[0].speaker, False, threshold, True, *cost, candidates)
        gallery_llr = np.logaddexp.reduce(llrs, keepdims=True) - np.log(len(llrs))
        is_enrolled = bool(gallery_llr[0] >= compute_bayes_threshold(gallery_llr, cost))
        return Identification(None, is_enrolled, threshold, True, *cost, candidates)

    def _read_rows(self) -> GalleryRows:
        extractor_digest, rows = read_gallery(self.path)
        if extractor_digest != self.verifier.extractor.digest:
            raise UserError(f"{self.path} holds the embeddings of another model than {self.verifier.model}")
        return rows


def remove_speaker(path: Path, speaker: str) -> None:
    read_gallery(path)  # so that a mistyped path gets no lock file
    with _lock_gallery(path):
        extractor_digest, rows = read_gallery(path)
        if speaker not in rows.names:
            raise UserError(f"{path} has no speaker called {speaker}; {suggest(speaker, set(rows.names))}")
        other_rows = [row for row, name in enumerate(rows.names) if name != speaker]
        write_gallery(path, extractor_digest, rows.select_rows(other_rows))


def _lock_gallery(path: Path) -> FileLock:
    return FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"))
