"""The bandwidth of speech, which the sample rate does not show once the audio has been upsampled."""

import numpy as np

FRAME_SECONDS = 0.032
BAND_HZ = 250
BINS_PER_BAND = 8  # BAND_HZ * FRAME_SECONDS
MAX_FRAMES = 2000  # A longer recording is sampled evenly.
QUANTILES = 0.2, 0.98  # of a band over time: its noise floor, and a peak that rare fricatives reach but no click
REFERENCE_BANDS = slice(2000 // BAND_HZ, 3500 // BAND_HZ)  # the top of the telephone band
MAX_DB_BELOW_REFERENCE = 25.0  # The noise that a lossy codec adds to an empty band is lower.
MAX_DB_BELOW_LOUDEST = 65.0  # for audio in which the reference bands are empty too
MAX_STATIONARY_RANGE_DB = 8.0  # from floor to peak; Gaussian noise has about 6 dB
MASKING_DB_BELOW_REFERENCE = 10.0  # Louder noise may mask speech, so it does not show that a band is empty.

NARROW_BAND_COUNT = 4000 // BAND_HZ  # the bands of audio sampled at 8 kHz
MIN_IMAGE_COHERENCE = 0.5  # A spectral image has a coherence of 1, and independent bands have about 0.
CLIPPING_LEVEL = 0.999  # relative to the maximum or the minimum sample
MIN_CLIPPED_SAMPLES = 3  # Unclipped audio also has a maximum and a minimum.
MIN_ANALYSIS_FRAMES = 8  # Fewer frames do not suffice to attribute the upper bands to clipping or to images.


def measure_bandwidth(samples: np.ndarray, sample_rate: int) -> float:
    """Return the upper edge, in Hz, of the highest 250 Hz band that is not demonstrably empty of speech.

    A band is empty if its peak level is far below that of the reference bands, or if it is clearly below and
    stationary. The bands above 4000 Hz are also empty if they hold only clipping distortion and resampling artifacts,
    so telephone speech measures at most 4000 Hz at any `sample_rate`.
    """
    frame_size = round(FRAME_SECONDS * sample_rate)
    band_count = sample_rate // 2 // BAND_HZ
    if len(samples) < frame_size:
        return float(band_count * BAND_HZ)
    frames = samples[: len(samples) // frame_size * frame_size].reshape(-1, frame_size)
    frames = frames[:: -(-len(frames) // MAX_FRAMES)]
    spectra = np.fft.rfft(frames * np.hanning(frame_size).astype(np.float32))[:, : band_count * BINS_PER_BAND]
    is_occupied = _find_occupied_bands(spectra)
    if is_occupied[NARROW_BAND_COUNT:].any():
        is_clipped = _find_clipped_frames(frames)
        is_unclipped_occupied = is_occupied
        if is_clipped.any() and np.count_nonzero(~is_clipped) >= MIN_ANALYSIS_FRAMES:
            spectra = spectra[~is_clipped]
            is_unclipped_occupied = _find_occupied_bands(spectra)
        if _is_narrow_band(spectra, is_unclipped_occupied):
            is_occupied = is_unclipped_occupied[:NARROW_BAND_COUNT]
    return float((np.flatnonzero(is_occupied)[-1] + 1) * BAND_HZ)


def _find_occupied_bands(spectra: np.ndarray) -> np.ndarray:
    """Return a mask (bands,) of the bands of `spectra` (frames, bins) that are not empty by their levels."""
    bands = spectra.reshape(len(spectra), -1, BINS_PER_BAND)
    powers = np.vecdot(bands, bands).real  # (frames, bands)
    floor_db, peak_db = 10 * np.log10(np.quantile(powers, QUANTILES, axis=0) + 1e-20)
    is_empty = peak_db < peak_db.max() - MAX_DB_BELOW_LOUDEST
    if len(peak_db) > REFERENCE_BANDS.start:
        attenuation_db = peak_db[REFERENCE_BANDS].mean() - peak_db
        is_stationary = peak_db - floor_db < MAX_STATIONARY_RANGE_DB
        is_empty |= attenuation_db > MAX_DB_BELOW_REFERENCE
        is_empty |= is_stationary & (attenuation_db > MASKING_DB_BELOW_REFERENCE)
    return ~is_empty


def _find_clipped_frames(frames: np.ndarray) -> np.ndarray:
    """Return a mask (frames,) of the `frames` that reach the maximum or minimum sample, if several samples do."""
    is_extreme = (frames >= CLIPPING_LEVEL * frames.max()) | (frames <= CLIPPING_LEVEL * frames.min())
    if np.count_nonzero(is_extreme) < MIN_CLIPPED_SAMPLES:
        return np.zeros(len(frames), bool)
    return is_extreme.any(axis=1)


def _is_narrow_band(spectra: np.ndarray, is_occupied: np.ndarray) -> bool:
    """Return whether the occupied bands above 4 kHz, if there are any, are spectral images of those below."""
    if not is_occupied[:NARROW_BAND_COUNT].any():
        return False
    if not is_occupied[NARROW_BAND_COUNT:].any():
        return True
    band_indices = NARROW_BAND_COUNT + np.flatnonzero(is_occupied[NARROW_BAND_COUNT : 2 * NARROW_BAND_COUNT])
    if len(band_indices) == 0 or len(spectra) < MIN_ANALYSIS_FRAMES:
        return False
    coherences = [_compute_image_coherence(spectra, index) for index in band_indices.tolist()]
    return bool(np.mean(coherences) >= MIN_IMAGE_COHERENCE)


def _compute_image_coherence(spectra: np.ndarray, band_index: int) -> float:
    """Return the coherence, from 0 to 1, of a band above 4 kHz with its mirror image about 4 kHz.

    After upsampling from 8 kHz, X(f) is the conjugate of X(8000 - f) times a gain that depends only on the filter.
    This holds in the filter's transition band too.
    """
    bin_indices = band_index * BINS_PER_BAND + np.arange(BINS_PER_BAND)
    band = spectra[:, bin_indices].astype(np.complex128)
    mirrored_band = spectra[:, 2 * NARROW_BAND_COUNT * BINS_PER_BAND - bin_indices].astype(np.complex128)
    powers = np.vecdot(band, band).real
    mirrored_powers = np.vecdot(mirrored_band, mirrored_band).real
    coherences = (band * mirrored_band).sum(axis=1) / np.sqrt(powers * mirrored_powers + 1e-40)
    # The loudest quarter is least affected by noise. Squaring removes the sign, which changes wherever the speech
    # detector has removed an odd number of samples.
    loudest_indices = np.argsort(powers)[-max(MIN_ANALYSIS_FRAMES, len(powers) // 4) :]
    return float(np.abs(np.square(coherences[loudest_indices]).mean()))
