"""The public API: embeddings and decisions from a model."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from numbers import Number
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat

from sv.errors import UserError
from sv.files.utterances import AudioOptions
from sv.methods.backends.comparing import SpeakerEmbeddings, TrialSides, compute_bayes_threshold
from sv.methods.condition_calibration import ConditionCalibration
from sv.methods.metrics import Cost
from sv.methods.networks.settings import Device, Hardware
from sv.runner.embeddings import Embedding, EmbeddingBatch, EmbeddingMetadata
from sv.settings import Settings, borrowed
from sv.stages.named_models import DEFAULT_MODEL, resolve_model_name
from sv.stages.packed_model import Packing, load_model
from sv.stages.recording_embedder import Audio, RecordingEmbedder
from sv.stages.speech import SpeechDetectorName

log = logging.getLogger(__name__)

UNCALIBRATED = "the model is not calibrated, so there is no threshold; sv calibrate fits a calibration"


class EmbeddingSettings(Settings):
    """There is no allow_commands: a file name is never run."""

    channel: int = borrowed(AudioOptions, "channel")
    allow_upsample: bool | None = Field(
        None, description="accept narrow-band files; by default, if the calibration depends on the bandwidth"
    )
    speech_detector: SpeechDetectorName | None = borrowed(Packing, "speech_detector")
    device: Device = "auto"
    precision: str | None = Field(None, description="auto, float32, bfloat16 or float16; null is the model's")


class VerifierSettings(EmbeddingSettings):
    prior: float = Field(0.5, gt=0, lt=1, description="of the same speaker, or of one in the gallery")
    miss: PositiveFloat = Field(1.0, description="the cost of rejecting the right speaker")
    false_alarm: PositiveFloat = Field(1.0, description="the cost of accepting a wrong one")


def format_cost(prior: float, miss: float, false_alarm: float) -> str:
    return f"prior={prior:g} miss={miss:g} false_alarm={false_alarm:g}"


@dataclass(frozen=True)
class VerificationResult:
    """If there is no decision, `llr`, `threshold` and `same_speaker` are None, and `reason` says why."""

    score: float
    llr: float | None
    threshold: float | None
    same_speaker: bool | None
    calibrated: bool
    prior: float
    miss: float
    false_alarm: float
    reason: str | None = None

    def __bool__(self) -> bool:
        if self.same_speaker is None:
            raise UserError(f"no decision: {self.reason}")
        return self.same_speaker

    def __str__(self) -> str:
        if self.same_speaker is None:
            return f"score {self.score:.3f}\nno decision: {self.reason}"
        return (
            f"{'same speaker' if self.same_speaker else 'different speakers'}\n"
            f"log-likelihood ratio {self.llr:.2f}, threshold {self.threshold:.2f} "
            f"for {format_cost(self.prior, self.miss, self.false_alarm)}"
        )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


class Verifier:
    """A model directory or a named model, with the settings of `sv verify`. Use one instance for each thread.

    Without a `model`, it uses the default model.
    Audio is a path, the bytes of a file, a binary file object, or an array or tensor with its `rate`: floats between
    -1 and 1, or 16-bit integers.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self.settings = options = VerifierSettings.parse(settings)
        self.cost = Cost(options.prior, options.miss, options.false_alarm)
        loaded = load_model(resolve_model_name(DEFAULT_MODEL) if model is None else model)
        self.model, self.extractor, self.scorer = loaded.directory, loaded.extractor, loaded.scorer
        self.speech_detector = options.speech_detector or loaded.speech_detector
        allow_upsample = options.allow_upsample
        if allow_upsample is None:
            allow_upsample = isinstance(self.scorer.calibration, ConditionCalibration)
        self._embedder = RecordingEmbedder(
            self.extractor,
            Hardware.parse({"device": options.device, "precision": options.precision or loaded.precision}),
            AudioOptions(channel=options.channel, allow_upsample=allow_upsample),
            self.speech_detector,
        )

    @property
    def calibrated(self) -> bool:
        return self.scorer.calibration is not None

    def embed(self, audio: Audio, *, rate: int | None = None) -> Embedding:
        """Return the embedding (dim,) of one recording."""
        return self.embed_batch([audio], rate=rate)[0]

    def embed_batch(self, recordings: Iterable[Audio], *, rate: int | None = None) -> EmbeddingBatch:
        """Return the embeddings (recordings, dim), in order. Each equals the result of `embed`."""
        if isinstance(recordings, str | bytes | os.PathLike) or hasattr(recordings, "read"):
            raise UserError("embed_batch takes a sequence of recordings; for one recording, use embed")
        results = self._embedder.embed_recordings(recordings, rate)
        vectors = np.array([result.embedding for result in results], np.float32).reshape(-1, self.extractor.dim)
        origin = self.speech_detector, self.extractor.weights_digest
        metadata = [EmbeddingMetadata(result.speech_seconds, result.bandwidth, *origin) for result in results]
        return EmbeddingBatch(vectors, metadata)

    def verify(self, enrolment: Audio | Sequence[Audio], test: Audio, *, rate: int | None = None) -> VerificationResult:
        """Compare `test` with one or several recordings of a speaker. Each recording may be audio or an embedding."""
        recordings = self.list_recordings(enrolment)
        embeddings = self.resolve_embeddings([*recordings, test], rate)
        labels = ["the enrollment recording", "the test recording"]
        if len(recordings) > 1:
            labels[:1] = [f"enrollment recording {index}" for index in range(1, len(recordings) + 1)]
        distinct_embeddings = list({embedding.tobytes(): embedding for embedding in embeddings[:-1]}.values())
        scores, sides = self.score_candidates(combine_embeddings(distinct_embeddings), embeddings[-1])
        reasons = map(self.find_no_decision_reason, (embedding.metadata for embedding in embeddings), labels)
        if reason := next(filter(None, reasons), None):
            return VerificationResult(float(scores[0]), None, None, None, self.calibrated, *self.cost, reason)
        llrs = self.scorer.compute_llrs(scores, sides)
        llr, threshold = float(llrs[0]), compute_bayes_threshold(llrs, self.cost)
        self.warn_if_unreachable(threshold)
        return VerificationResult(float(scores[0]), llr, threshold, llr >= threshold, True, *self.cost)

    def resolve_embeddings(self, recordings: Sequence[Audio], rate: int | None) -> list[Embedding]:
        """Embed the `recordings` that are audio, and validate those that are embeddings already."""
        audio = [recording for recording in recordings if not self._is_embedding(recording)]
        computed = iter(self.embed_batch(audio, rate=rate))
        return [
            self._validate_embedding(recording) if self._is_embedding(recording) else next(computed)
            for recording in recordings
        ]

    def score_candidates(self, candidates: SpeakerEmbeddings, test: Embedding) -> tuple[np.ndarray, TrialSides]:
        """Return the score of each of `candidates` against `test`, and those trials."""
        count = len(candidates.vectors)
        sides = TrialSides(candidates, combine_embeddings([test]), np.arange(count), np.zeros(count, int))
        scores = self.scorer.compute_scores(sides)
        if not np.isfinite(scores).all():
            raise UserError(f"{self.model} gives a score that is not finite")
        return scores, sides

    def find_no_decision_reason(self, metadata: EmbeddingMetadata, label: str) -> str | None:
        """Return why the calibration is not valid for the recording called `label`, or None if it is valid."""
        calibration, seconds, bandwidth = self.scorer.calibration, metadata.speech_seconds, metadata.bandwidth
        if calibration is None:
            return UNCALIBRATED
        missing_conditions = (
            f"{label} is an embedding without its speech_seconds and bandwidth, which the calibration needs; "
            "pass the result of embed unchanged, or sv.Embedding(vector, speech_seconds, bandwidth)"
        )
        if not isinstance(calibration, ConditionCalibration):
            return missing_conditions if calibration.uses_quality and seconds is None else None
        if seconds is None or bandwidth is None:
            return missing_conditions
        if metadata.speech_detector not in (None, calibration.speech_detector):
            return (
                f"{label} was embedded with speech_detector={metadata.speech_detector}, "
                f"but the calibration was fitted with speech_detector={calibration.speech_detector}"
            )
        if not calibration.coverage.contains(seconds, bandwidth):
            return (
                f"{label} has {seconds:.2f} s of speech and a bandwidth of {bandwidth:.0f} Hz, "
                f"but the calibration covers {calibration.coverage}"
            )
        return None

    def warn_if_unreachable(self, threshold: float) -> None:
        calibration = self.scorer.calibration
        if isinstance(calibration, ConditionCalibration) and not calibration.min_llr < threshold < calibration.max_llr:
            log.warning(
                f"the threshold {threshold:.2f} is outside the log-likelihood ratios that the calibration data "
                f"supports ({calibration.min_llr:.2f} to {calibration.max_llr:.2f}), so every recording is "
                f"{'accepted' if threshold <= calibration.min_llr else 'rejected'}; calibrate on more speakers"
            )

    def _is_embedding(self, recording: Any) -> bool:
        """No usable audio is as short as an embedding."""
        if isinstance(recording, list | tuple):
            return len(recording) == self.extractor.dim and isinstance(recording[0], Number)
        shapes = (self.extractor.dim,), (1, self.extractor.dim)
        return isinstance(recording, Embedding) or getattr(recording, "shape", None) in shapes

    def _validate_embedding(self, vector: Any) -> Embedding:
        if hasattr(vector, "detach"):
            vector = vector.detach().cpu().float()
        if np.ndim(vector) == 2:
            vector = vector[0]
        embedding = Embedding(vector, *getattr(vector, "metadata", ()))
        if len(embedding) != self.extractor.dim:
            raise UserError(f"the embedding has {len(embedding)} dimensions, but {self.model} has {self.extractor.dim}")
        if not embedding.any():
            raise UserError("the embedding is all zeros")
        if embedding.metadata.weights_digest not in (None, self.extractor.weights_digest):
            raise UserError(f"the embedding was made by another model than {self.model}")
        return embedding

    def list_recordings(self, enrollment: Any) -> list[Audio]:
        """Return one or several recordings as a list. A list of numbers, or of lists of them, is one recording."""
        if isinstance(enrollment, Iterator) and not hasattr(enrollment, "read"):
            enrollment = list(enrollment)
        if isinstance(enrollment, list | tuple):
            is_several = not enrollment or self._is_embedding(enrollment[0])
            is_several = is_several or not isinstance(enrollment[0], Number | list)
        else:
            is_several = getattr(enrollment, "shape", ())[1:] == (self.extractor.dim,)
        if not is_several:
            return [enrollment]
        if not len(enrollment):
            raise UserError("at least one enrollment recording is needed")
        return list(enrollment)


def combine_embeddings(embeddings: Sequence[Embedding]) -> SpeakerEmbeddings:
    """Return the recordings of one speaker as one trial side. Unknown conditions are NaN."""
    seconds, bandwidths = np.array([(vector.speech_seconds, vector.bandwidth) for vector in embeddings], float).T
    return SpeakerEmbeddings.from_recordings(np.array(embeddings), seconds, bandwidths, np.zeros(len(embeddings), int))
