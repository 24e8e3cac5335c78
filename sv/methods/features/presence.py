"""The verifier's speech check under speech_detector=none. An energy VAD alone takes steady noise for speech."""

import numpy as np

from sv.errors import BadAudio

FRAME_SECONDS = 0.05
BAND = 300, 1200  # Hz: where speech is strongest, above the rumble that varies as much as it does
MIN_RISE = 4.0  # in power, over the quietest tenth of the frames
MIN_SECONDS = 0.25


def require_speech(samples: np.ndarray, rate: int) -> None:
    """Speech rises and falls, unlike silence, hum and hiss. So do music and most other sounds, which pass."""
    size = round(FRAME_SECONDS * rate)
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    band = slice(*(round(edge * FRAME_SECONDS) for edge in BAND))
    spectra = np.fft.rfft(frames * np.hanning(size).astype(np.float32), norm="forward")[:, band]
    powers = np.vecdot(spectra, spectra).real
    powers = powers[powers > 0.01]  # Anything would rise above digital silence.
    if not len(powers) or np.sum(powers > MIN_RISE * np.quantile(powers, 0.1)) * FRAME_SECONDS < MIN_SECONDS:
        raise BadAudio(f"no speech: less than {MIN_SECONDS} s rises above the background")
