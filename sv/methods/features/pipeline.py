"""The one front end, shared by stored features, training and extraction."""

import numpy as np

from sv.errors import BadAudio
from sv.methods.features.settings import FrontEnd
from sv.methods.features.spectral import Spectral
from sv.methods.features.temporal import add_deltas, detect_speech, subtract_sliding_mean


class FeaturePipeline:
    """Kaldi's order: static features, deltas, sliding mean, and last the choice of frames."""

    def __init__(self, settings: FrontEnd) -> None:
        self.settings = settings
        self.spectral = Spectral(settings)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """The features (frames, dim) that a speaker model sees, of samples on the 16-bit scale."""
        return speech_frames(*self.with_vad(samples))

    def with_vad(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The features and, under vad=mark, which of their frames are speech."""
        settings = self.settings
        features, log_energy = self.spectral(samples)
        if not np.isfinite(features.max()):
            raise BadAudio("the samples are too large to be audio")
        if settings.subtract_mean:
            features -= features.mean(axis=0, dtype=np.float64).astype(np.float32)
        if settings.delta_order:
            features = add_deltas(features, settings.delta_order, settings.delta_window)
        if settings.cmn_window:
            features = subtract_sliding_mean(features, settings)
        if settings.vad == "none":
            return features, None
        speech = detect_speech(log_energy, settings)
        return (features, speech) if settings.vad == "mark" else (speech_frames(features, speech), None)


def speech_frames(features: np.ndarray, speech: np.ndarray | None) -> np.ndarray:
    """The frames marked as speech, or all of them without marks."""
    if speech is not None:
        features = features[speech]
    if not len(features) or ((features[0] == features[-1]).all() and (features == features[0]).all()):
        raise BadAudio("no speech: the audio is silent, one frame long, or too quiet for vad_energy_threshold")
    return features
