"""The speech detector and the bandwidth measure."""

import io
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
from threadpoolctl import threadpool_limits

from sv.files.audio import find_audio
from sv.methods import synthesis
from sv.methods.degradation import apply_telephone_channel, limit_bandwidth
from sv.methods.features.bandwidth import measure_bandwidth
from sv.methods.features.silero import BLOCK_FRAMES
from sv.methods.features.speech_detection import (
    compute_speech_mask,
    contains_speech,
    find_segments,
    is_music,
    measure_stationarity,
)
from sv.stages.speech import load_silero_network

SAMPLE_RATE = 16000


def read_samples(path):
    return soundfile.read(path, dtype="float32")[0]


def detect_speech(samples, sample_rate=SAMPLE_RATE):
    return compute_speech_mask(load_silero_network(), samples.astype(np.float32), sample_rate)


@pytest.fixture(scope="module", autouse=True)
def limit_threads():
    with threadpool_limits(1):  # as every caller in sv does
        yield


@pytest.fixture(scope="module")
def recordings(shared):
    return [read_samples(path) for path in find_audio(shared / "speech/dev")[::50]]


def test_probabilities_match_the_onnx_graph_of_the_package(onnxruntime, recordings):
    graph_path = Path(find_spec("silero_vad").origin).parent / "data/silero_vad.onnx"
    session = onnxruntime.InferenceSession(graph_path)
    samples = np.concatenate(recordings)[: (BLOCK_FRAMES + 100) * 512 + 77]
    padded, state, expected = np.pad(samples, (64, 512 - 77)), np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(samples), 512):
        inputs = {"input": padded[None, start : start + 576], "state": state, "sr": np.array(SAMPLE_RATE)}
        probability, state = session.run(None, inputs)
        expected.append(probability.item())
    assert min(expected) < 0.1 and max(expected) > 0.9
    np.testing.assert_allclose(load_silero_network().compute_probabilities(samples), expected, atol=1e-4)


def test_screening_imports_neither_torch_nor_silero_vad(data):
    code = (
        "import sys; from sv.runner.cli import main; main(sys.argv[1:]); "
        "print(sorted({'torch', 'silero_vad', 'sv.methods.features.silero'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", code, "screen-data", data, "screened", "kind=fbank", "max_dropped=0.1", "--jobs=1"]
    assert subprocess.check_output(command, text=True).strip() == "['sv.methods.features.silero']"


def test_segments_start_and_end_at_the_lower_threshold():
    probabilities = np.array([0.4, 0.45, 0.1, 0.4, 0.9, 0.4, 0.6, 0.2, 0.7])
    assert find_segments(probabilities) == [(3, 7), (8, 9)]


def test_false_detections_do_not_add_up_with_length():
    probabilities = np.tile(np.r_[np.full(8, 0.9), np.zeros(92)], 1000)
    assert not contains_speech(probabilities, np.ones(len(probabilities)), find_segments(probabilities))
    probabilities[:8] = 0.99
    assert contains_speech(probabilities, np.ones(len(probabilities)), find_segments(probabilities))


def test_moderate_confidence_suffices_if_the_rest_is_faint():
    probabilities = np.r_[np.full(8, 0.9), np.zeros(992)]
    assert contains_speech(probabilities, np.r_[np.ones(8), np.full(992, 1e-3)], find_segments(probabilities))


@pytest.mark.parametrize(
    ("speech_count", "frame_count", "expected"), [(30, 100, True), (30, 200, False), (10, 30, False)]
)
def test_moderate_confidence_suffices_for_a_large_fraction_of_the_time(speech_count, frame_count, expected):
    probabilities = np.where(np.arange(frame_count) < speech_count, 0.9, 0)
    assert contains_speech(probabilities, np.ones(frame_count), find_segments(probabilities)) == expected


def test_speech_is_detected_when_quiet_or_as_loud_as_noise(recordings, rng):
    for samples in recordings:
        for variant in (samples, samples / 30, samples + rng.normal(0, samples.std(), len(samples))):
            assert np.square(samples[detect_speech(variant)]).sum() > 0.6 * np.square(samples).sum()


def test_single_digits_are_detected(shared):
    is_detected = [detect_speech(read_samples(path)).any() for path in find_audio(shared / "digits")[::11]]
    assert np.mean(is_detected) >= 0.99


@pytest.mark.parametrize("directory", ["noise/eval", "music"])
def test_noise_and_music_are_rejected(shared, directory):
    assert [path for path in find_audio(shared / directory) if detect_speech(read_samples(path)).any()] == []


@pytest.mark.parametrize("seconds", [1, 3])
def test_short_excerpts_of_music_are_rejected(shared, seconds):
    excerpt_size = seconds * SAMPLE_RATE
    for path in find_audio(shared / "music"):
        samples = read_samples(path)
        starts = range(0, len(samples) - excerpt_size, excerpt_size)
        assert [start for start in starts if detect_speech(samples[start : start + excerpt_size]).any()] == [], path


@pytest.mark.parametrize("seconds", [0.7, 1.5])
def test_short_excerpts_of_speech_are_detected_in_noise(recordings, seconds, rng):
    for samples in recordings:
        excerpt = samples[detect_speech(samples)][: int(seconds * SAMPLE_RATE)]
        assert detect_speech(excerpt).any() and detect_speech(add_noise(excerpt, 10, rng)).any()


def test_speech_over_music_is_detected(shared, recordings):
    music = read_samples(shared / "music/sugar-plum-fairy.opus")[81 * SAMPLE_RATE :]
    for samples in recordings:
        background = music[: len(samples)]
        assert detect_speech(samples + 0.5 * background * samples.std() / background.std()).any()


def synthesize_harmonics(pitches):
    phases = 2 * np.pi * np.cumsum(pitches) / SAMPLE_RATE
    return 0.02 * np.sin(np.outer(phases, np.arange(1, 21))).sum(axis=1)


def test_stationarity_is_high_only_for_a_constant_pitch(rng):
    segments = [(2, 28)]
    assert measure_stationarity(synthesize_harmonics(np.full(SAMPLE_RATE, 200)), segments) > 0.95
    assert measure_stationarity(synthesize_harmonics(np.geomspace(120, 300, SAMPLE_RATE)), segments) < 0.2
    assert abs(measure_stationarity(rng.normal(0, 0.1, SAMPLE_RATE), segments)) < 0.1
    assert measure_stationarity(synthesize_harmonics(np.full(SAMPLE_RATE, 200)), [(2, 5)]) == 0


@pytest.mark.parametrize(("confidence", "expected"), [(0.8, True), (0.99, True), (0.999, False)])
@pytest.mark.parametrize("frame_count", [6, 30])
def test_a_constant_note_is_music_unless_the_confidence_is_conclusive(confidence, frame_count, expected):
    note, probabilities = synthesize_harmonics(np.full(512 * frame_count, 330)), np.full(frame_count, confidence)
    assert is_music(load_silero_network(), note, probabilities, [(0, frame_count)]) == expected


@pytest.mark.parametrize("frequencies", [[120], [440], [1000], [440, 480], [480, 620], [697, 1209]])
@pytest.mark.parametrize(("on_seconds", "period_seconds"), [(6, 6), (0.5, 1), (0.25, 0.5), (0.3, 6)])
def test_tones_are_rejected(frequencies, on_seconds, period_seconds):
    time = np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
    tone = 0.2 * np.sin(2 * np.pi * np.outer(time, frequencies)).sum(axis=1)
    assert not detect_speech(tone * (time % period_seconds < on_seconds)).any()


@pytest.mark.parametrize("sample_count", [0, 1, 511, 16000])
def test_silence_and_clicks_of_any_length_are_rejected(sample_count):
    samples = np.zeros(sample_count)
    assert not detect_speech(samples).any()
    samples[:1] = 0.5
    assert not detect_speech(samples).any()


def test_zero_padding_selects_the_same_samples(recordings):
    for samples in recordings[:5]:
        cropped = samples[SAMPLE_RATE // 2 : -SAMPLE_RATE // 2]  # so that speech touches the padding
        padded = np.pad(cropped, (32001, 100))
        np.testing.assert_equal(padded[detect_speech(padded)], cropped[detect_speech(cropped)])


def test_digital_silence_inside_speech_is_removed(recordings):
    samples = recordings[0].copy()
    index = np.abs(samples).argmax()
    samples[index : index + 800] = 0
    mask = detect_speech(samples)
    assert mask[index - 100] and mask[index + 900] and not mask[index : index + 800].any()


@pytest.mark.parametrize("sample_rate", [8000, 16000, 44100])
def test_noise_padding_is_removed_at_any_sample_rate(recordings, sample_rate, rng):
    for samples in recordings[:3]:
        speech, padding_size = scipy.signal.resample_poly(samples, sample_rate, SAMPLE_RATE), 5 * sample_rate
        noise = rng.normal(0, 1e-3, (2, padding_size))
        mask = detect_speech(np.concatenate([noise[0], speech, noise[1]]), sample_rate)
        speech_mask = mask[padding_size:-padding_size]
        assert mask.sum() - speech_mask.sum() < 0.4 * sample_rate
        assert np.square(speech[speech_mask]).sum() > 0.98 * np.square(speech).sum()


def limit_band(samples, cutoff):
    spectrum = np.fft.rfft(samples)
    return np.fft.irfft(spectrum * (np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE) < cutoff), len(samples))


def transcode_opus(samples):
    encoded = io.BytesIO()
    soundfile.write(encoded, samples.clip(-1, 1), SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.95)
    return read_samples(io.BytesIO(encoded.getvalue()))


def add_noise(samples, snr_db, rng):
    return samples + rng.normal(0, samples.std() * 10 ** (-snr_db / 20), len(samples))


@pytest.mark.parametrize("cutoff", [1500, 3400, 5500])
def test_bandwidth_is_the_cutoff_of_a_low_pass_filter(cutoff, rng):
    modulated_noise = rng.normal(0, 0.1, 48000) * np.sin(np.arange(48000) / 2000) ** 2
    assert cutoff <= measure_bandwidth(limit_band(modulated_noise, cutoff), SAMPLE_RATE) <= cutoff + 250


def test_upsampled_telephone_speech_is_narrow_band_after_noise_or_coding(recordings, rng):
    for samples in recordings[:10]:
        narrow_band = scipy.signal.resample_poly(samples, 1, 2)
        assert 3000 <= measure_bandwidth(narrow_band, 8000) <= 4000
        upsampled = scipy.signal.resample_poly(narrow_band, 2, 1)
        for variant in (upsampled, add_noise(upsampled, 40, rng), transcode_opus(upsampled)):
            assert 3000 <= measure_bandwidth(variant, SAMPLE_RATE) <= 4750


def clip_peaks(samples, gain):
    return np.clip(gain * samples / np.abs(samples).max(), -1, 1)


def interpolate_linearly(samples):
    return np.interp(np.arange(2 * len(samples)) / 2, np.arange(len(samples)), samples)


def upsample_with_soxr(samples):
    return soxr.resample(samples, 8000, SAMPLE_RATE)


def upsample_and_clip_rarely(samples):
    upsampled = upsample_with_soxr(samples)
    return np.clip(upsampled / np.quantile(np.abs(upsampled), 0.999), -1, 1)


UPSAMPLERS = {
    "soxr": upsample_with_soxr,
    "polyphase": lambda samples: scipy.signal.resample_poly(samples, 2, 1),
    "short_sinc": lambda samples: scipy.signal.resample_poly(samples, 2, 1, window=scipy.signal.firwin(25, 0.495)),
    "linear": interpolate_linearly,
    "repetition": lambda samples: np.repeat(samples, 2),
    "rare_clipping": upsample_and_clip_rarely,
    "clipping_by_6_db": lambda samples: clip_peaks(upsample_with_soxr(samples), 2),
    "linear_and_clipping": lambda samples: clip_peaks(interpolate_linearly(samples), 2),
    "linear_with_deleted_sample": lambda samples: np.delete(interpolate_linearly(samples), len(samples)),
}


@pytest.mark.parametrize("upsampler_name", UPSAMPLERS)
def test_upsampling_artifacts_do_not_count_as_bandwidth(recordings, upsampler_name):
    for samples in recordings:
        upsampled = UPSAMPLERS[upsampler_name](scipy.signal.resample_poly(samples, 1, 2))
        assert 3000 <= measure_bandwidth(upsampled, SAMPLE_RATE) <= 4000


def test_spectral_images_are_recognized_at_48_khz(recordings):
    for samples in recordings[:5]:
        assert 3000 <= measure_bandwidth(np.repeat(soxr.resample(samples, SAMPLE_RATE, 8000), 6), 48000) <= 4000


def test_a_telephone_channel_keeps_its_bandwidth_after_sample_repetition(recordings):
    for samples in recordings[:5]:
        narrow_band = apply_telephone_channel(samples, SAMPLE_RATE)[::2]
        assert 3000 <= measure_bandwidth(np.repeat(narrow_band, 2), SAMPLE_RATE) <= 3750


@pytest.mark.parametrize("cutoff", [4500, 5000, 6000, 7000])
def test_a_cutoff_above_4_khz_is_not_attributed_to_upsampling(recordings, cutoff):
    bandwidths = [
        measure_bandwidth(limit_bandwidth(samples, SAMPLE_RATE, cutoff), SAMPLE_RATE) for samples in recordings
    ]
    assert cutoff - 250 <= np.median(bandwidths) <= cutoff and min(bandwidths) > 4000


@pytest.mark.parametrize("gain", [2, 10])
def test_wide_band_speech_stays_wide_band_when_clipped(recordings, gain):
    bandwidths = [measure_bandwidth(clip_peaks(samples, gain), SAMPLE_RATE) for samples in recordings]
    assert np.median(bandwidths) == 8000 and min(bandwidths) > 4750


def test_wide_band_speech_stays_wide_band_in_noise(recordings, rng):
    for variants in (recordings, [add_noise(samples, 10, rng) for samples in recordings]):
        bandwidths = [measure_bandwidth(samples, SAMPLE_RATE) for samples in variants]
        assert np.median(bandwidths) == 8000 and min(bandwidths) > 4750


def test_synthetic_music_is_rejected(rng):
    assert not detect_speech(synthesis.music(60, SAMPLE_RATE, rng)).any()
