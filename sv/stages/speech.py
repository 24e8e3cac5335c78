"""Speech detection and the front end after it: the one path from samples to what a speaker model reads."""

import logging
from collections.abc import Collection
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field
from safetensors.numpy import load_file

from sv.errors import BadAudio, UserError, some
from sv.files.audio import FULL_SCALE
from sv.methods.features.bandwidth import measure_bandwidth
from sv.methods.features.pipeline import FeaturePipeline, speech_frames
from sv.methods.features.settings import FrontEnd
from sv.methods.features.silero import SileroNetwork
from sv.methods.features.speech_detection import compute_speech_mask
from sv.settings import Settings
from sv.stages.frames import Marked

log = logging.getLogger(__name__)

SpeechDetectorName = Literal["silero", "none"]
DEFAULT_SPEECH_DETECTOR: SpeechDetectorName = "silero"

DURATION_TABLE, BANDWIDTH_TABLE = "utt2dur", "utt2bandwidth"
UNDETECTED_TABLE = "undetected"
NO_SPEECH_MESSAGE = "no speech was detected; speech_detector=none turns the detector off"


class SpeechDetectorSettings(Settings):
    speech_detector: SpeechDetectorName = Field(
        DEFAULT_SPEECH_DETECTOR, description="removes non-speech before the front end"
    )


class SpeechSelectionSettings(SpeechDetectorSettings):
    keep_undetected: bool = Field(False, description="use all of an utterance in which the detector finds no speech")

    @classmethod
    def for_recipe(cls, speech_detector: SpeechDetectorName) -> Self:
        """A recipe must score every trial, so it keeps an utterance in which the detector finds no speech."""
        return cls(speech_detector=speech_detector, keep_undetected=speech_detector != "none")


class SpeechMeasurements(NamedTuple):
    speech_seconds: float | None = None  # of the frames that the model reads
    bandwidth: float | None = None  # in Hz
    is_undetected: bool = False  # The detector found no speech, and keep_undetected kept the whole utterance.

    def to_entries(self) -> dict[str, str]:
        """Return the known values by table name."""
        values = {DURATION_TABLE: self.speech_seconds, BANDWIDTH_TABLE: self.bandwidth}
        entries = {name: f"{value:g}" for name, value in values.items() if value is not None}
        if self.is_undetected:
            entries[UNDETECTED_TABLE] = "no speech was detected"
        return entries


def select_speech(samples: np.ndarray, sample_rate: int, settings: SpeechSelectionSettings) -> tuple[np.ndarray, bool]:
    """Return the speech in `samples` (on the 16-bit scale), and whether keep_undetected kept them all instead."""
    if settings.speech_detector == "none":
        return samples, False
    mask = compute_speech_mask(load_silero_network(), samples / FULL_SCALE, sample_rate)
    if mask.any():
        return samples[mask], False
    if settings.keep_undetected:
        return samples, True
    raise BadAudio(NO_SPEECH_MESSAGE)


class SpeechFrontEnd:
    """The detector, then a model's front end. It holds work buffers, so it serves one thread."""

    def __init__(self, front_end: FrontEnd, settings: SpeechSelectionSettings) -> None:
        self._front_end, self._settings, self._pipeline = front_end, settings, FeaturePipeline(front_end)

    def compute_features(self, utterance_id: str, samples: np.ndarray) -> tuple[Marked, SpeechMeasurements]:
        sample_rate = self._front_end.sample_frequency
        speech, is_undetected = select_speech(samples, sample_rate, self._settings)
        features, vad_mask = self._pipeline.with_vad(speech)
        marked = Marked(utterance_id, speech_frames(features, vad_mask), vad_mask)
        speech_seconds = self._front_end.count_seconds(len(marked.speech))
        return marked, SpeechMeasurements(speech_seconds, measure_bandwidth(speech, sample_rate), is_undetected)


@cache
def load_silero_network() -> SileroNetwork:
    """Read the weights without importing silero_vad, which would import torch and limit it to one thread."""
    package = find_spec("silero_vad")
    if not (package and package.origin):
        raise UserError("speech_detector=silero needs the silero-vad package: pip install silero-vad")
    return SileroNetwork(load_file(Path(package.origin).parent / "data/silero_vad_16k.safetensors"))


def warn_about_undetected(utterance_ids: Collection[str]) -> None:
    if utterance_ids:
        log.warning(
            f"no speech was detected in {some(sorted(utterance_ids))}, so all of their audio is used; "
            f"the file '{UNDETECTED_TABLE}' lists them"
        )
