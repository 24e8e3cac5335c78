from pathlib import Path

import numpy as np
import pytest

from sv.files.datadir import DataDir
from sv.files.packs import Pack
from sv.methods.augment import Augmentation, Augmenter, change_speed, reverberate
from sv.methods.rooms import simulate_response
from tests.helpers import refusal, sv


class Recordings:
    def __init__(self, *signals):
        self.signals, self.lengths = signals, np.array([len(signal) for signal in signals])

    def read(self, index, start, count):
        return self.signals[index][start : start + count].astype(np.float32)


def added(kind, sound, rng, **settings):
    speech = rng.normal(0, 1000, 80000).astype(np.float32)
    return Augmenter(Augmentation(probability=1, **settings), {kind: Recordings(sound)}, 16000)(speech, rng) - speech


def snr(noise):
    return 20 * np.log10(1000 / noise.std())


def test_music_repeats_at_the_chosen_level(rng):
    assert snr(added("music", rng.normal(0, 50, 7000), rng, music_snrs=8)) == pytest.approx(8, abs=0.1)


def test_each_babble_talker_has_the_chosen_level(rng):
    babble = added("babble", rng.normal(0, 50, 900_000), rng, babble_snrs=15, babble_talkers=4)
    assert snr(babble) == pytest.approx(15 - 10 * np.log10(4), abs=0.1)


def test_noises_come_a_second_apart(rng):
    seconds = added("noise", rng.normal(0, 50, 16000), rng, noise_snrs=5).reshape(5, -1)
    assert [snr(second) for second in seconds[::2]] == pytest.approx([5] * 3, abs=0.1)
    assert not seconds[1::2].any()


def test_a_silent_sound_adds_nothing(rng):
    assert not added("music", np.zeros(100), rng).any()


def test_reverberation_keeps_timing_and_power(rng):
    speech, response = rng.standard_normal(3000), np.array([0, 0.1, -2, 0, 0.5, 0.2])
    expected = np.convolve(speech, response)[2:3002]
    expected *= np.linalg.norm(speech) / np.linalg.norm(expected)
    np.testing.assert_allclose(reverberate(speech, response), expected, atol=1e-9)


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_speed_scales_length_and_pitch(speed):
    changed = change_speed(np.sin(2 * np.pi * 1000 * np.arange(16000) / 16000), speed)
    assert len(changed) == pytest.approx(16000 / speed, abs=1)
    assert np.abs(np.fft.rfft(changed, 16000)).argmax() == pytest.approx(1000 * speed, abs=1)


def test_simulated_rooms_echo_and_decay(rng):
    for _ in range(5):
        response = simulate_response(16000, rng)
        tail = response[np.abs(response).argmax() + 80 :] ** 2
        assert tail.sum() > 0.01
        assert tail[len(tail) // 2 :].sum() < 0.05 * tail.sum()


def test_stored_copies(corpus, packed):
    sv(f"pack-sounds {corpus}/noise {corpus}/music noise")
    sv(f"augment-data {packed} copies --noise noise copies=2 max_copies=100 speeds=[1,1.1] noise_snrs=10")
    copies, originals = Pack(Path("copies"), 16000), Pack(packed, 16000)
    ids, original_ids = DataDir.read(Path("copies")).utt2spk, sorted(DataDir.read(packed).utt2spk)
    assert len(ids) == 100 and len(set(ids.values())) > 12
    for index, (key, speaker) in enumerate(sorted(ids.items())):
        assert key.startswith(f"{speaker}/")
        source = original_ids.index(key.removeprefix("sp1.1-").rpartition("-aug")[0])
        length = originals.lengths[source]
        if key.startswith("sp1.1-"):
            assert copies.lengths[index] == pytest.approx(length / 1.1, abs=1)
        else:
            similarity = np.corrcoef(copies.read(index, 0, length), originals.read(source, 0, length))[0, 1]
            assert 0.93 < similarity < 0.98  # 10 dB gives 0.953 where the noise sounds throughout
    assert "nothing to augment" in refusal(f"augment-data {packed} none")
