import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from sv.files import audio
from sv.files.datadir import DataDir
from sv.files.models import read_arrays, read_description
from sv.files.tables import read_table
from sv.methods.beamforming import filters, masked
from sv.methods.beamforming.alignment import cut, line_up
from sv.methods.beamforming.delay_sum import DelayAndSum
from sv.methods.beamforming.masks import MaskNetwork, OutputObjective, ideal_masks
from sv.methods.beamforming.settings import Beamformer, DelaySum, MaskLayers
from sv.methods.networks.embedder import load_weights
from sv.methods.networks.settings import Hardware
from sv.methods.synthesis import Voice, noise
from tests.helpers import refusal, sv, write, write_audio

RATE = 16000
TINY = MaskLayers(lstm=8, width=16, shift=64)


def delayed(source, delays):
    return np.array([cut(source, -delay, len(source)) for delay in delays], np.float32)


def snr(output, source):
    """In dB, at the best delay and gain."""
    correlation = np.abs(
        np.fft.irfft(np.fft.rfft(output, 2 * len(output)) * np.fft.rfft(source, 2 * len(output)).conj())
    )
    share = correlation.max() ** 2 / (output @ output) / (source @ source)
    return 10 * np.log10(share / (1 - share + 1e-9))


def hermitian(rng, rank=9):
    factor = torch.from_numpy(rng.standard_normal((5, 4, rank)) + 1j * rng.standard_normal((5, 4, rank)))
    return factor @ factor.mH


def arrays(files):
    """A data dir with one speaker."""
    DataDir(
        {
            "wav.scp": {key: str(Path(path).absolute()) for key, path in files.items()},
            "utt2spk": dict.fromkeys(files, "s"),
        }
    ).write(Path("data"))


def outputs(folder):
    return {key: audio.load(place)[0][:, 0] for key, place in read_table(Path(folder, "wav.scp")).items()}


@pytest.fixture(scope="module")
def masks(packed, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    sv(f"simulate-arrays {folder}/rooms count=3 microphones=1 --jobs 1")
    sv(f"pack-sounds {corpus}/noise {folder}/noise --jobs 1")
    training = "training.steps=60 training.batch_size=4 training.seconds=1 network.lstm=16 network.width=32"
    training += " training.learning_rate=0.04"
    sounds = f"--rooms {folder}/rooms --noise {folder}/noise"
    sv(f"train-masks {packed} {folder}/model {sounds} --conf masks/blstm-small {training} --jobs 1")
    return folder / "model"


@given(st.lists(st.integers(-230, 230), min_size=2, max_size=7), st.integers(0, 99))
def test_delay_and_sum_recovers_planted_delays(delays, seed):
    rng = np.random.default_rng(seed)
    channels = delayed(rng.standard_normal(9000), delays) + rng.standard_normal((len(delays), 9000), np.float32)
    found = DelayAndSum(DelaySum(), RATE).delays(channels)[0][:3]
    assert (found - found[:, :1] == np.array(delays) - delays[0]).all()


def test_delay_and_sum_follows_a_move_but_not_a_brief_noise(rng):
    source = rng.standard_normal(8 * RATE)
    channels = np.where(np.arange(8 * RATE) < 5 * RATE, delayed(source, [0, 40, -25]), delayed(source, [0, -60, 90]))
    channels[:, 2 * RATE : 2 * RATE + 3000] += 2 * delayed(rng.standard_normal(3000), [0, 300, -300])
    found = DelayAndSum(DelaySum(), RATE).delays(channels)[0]
    found -= found[:, :1]
    assert (found[:19] == [0, 40, -25]).all() and (found[23:] == [0, -60, 90]).all()
    unsmoothed = DelayAndSum(DelaySum(transition_weight=0, noise_share=0), RATE).delays(channels)[0]
    assert [0, 300, -300] in (unsmoothed - unsmoothed[:, :1]).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_path_of_delays_is_the_best_of_all(seed):
    rng, beamformer = np.random.default_rng(seed), DelayAndSum(DelaySum(), RATE)
    lags, scores = rng.integers(-60, 60, (5, 3)), rng.standard_normal((5, 3))
    paths = np.array(list(product(range(3), repeat=5)))
    moves = np.abs(np.diff(lags[np.arange(5), paths]))
    totals = scores[np.arange(5), paths].sum(axis=1) + 25 * np.log(1 - moves / 961).sum(axis=1)
    assert (beamformer._best_paths(lags[:, None, :, None], scores[:, None])[:, 0] == paths[totals.argmax()]).all()


def test_four_channels_gain_six_decibels_and_a_hissing_one_costs_nothing(rng):
    source, beamformer = rng.standard_normal(3 * RATE), DelayAndSum(DelaySum(), RATE)
    channels = delayed(source, [0, 17, -80, 200]) + rng.standard_normal((4, 3 * RATE), np.float32)
    assert snr(beamformer(channels), source) == pytest.approx(6, abs=0.3)
    hiss = 50 * rng.standard_normal((1, 3 * RATE), np.float32)
    assert snr(beamformer(np.concatenate([hiss, channels])), source) == pytest.approx(6, abs=0.3)
    np.testing.assert_allclose(beamformer(channels[[0, 0, 0]]), channels[0], atol=1e-4)


@given(
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 900)), min_size=2, max_size=5),
    st.sampled_from([4000, 50_000]),
)
def test_files_that_start_and_stop_apart_are_lined_up(trims, length):
    source = np.random.default_rng(0).standard_normal(length).astype(np.float32)
    lined = line_up([source[late : length - early] for late, early in trims], 1000)
    first = min(late for late, _ in trims)
    for row, (late, early) in zip(lined, trims, strict=True):
        np.testing.assert_array_equal(row[late - first : length - early - first], source[late : length - early])


@pytest.mark.parametrize("seed", range(5))
def test_gev_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    speech, noise = hermitian(rng), hermitian(rng)
    for ours, a, b in zip(filters.gev(speech, noise).numpy(), speech.numpy(), noise.numpy(), strict=True):
        theirs = scipy.linalg.eigh(a, b)[1][:, -1]
        overlap = np.vdot(theirs, ours)
        np.testing.assert_allclose(ours, theirs / np.linalg.norm(theirs) * overlap / abs(overlap), atol=1e-4)


def test_gev_passes_a_gradient_check(rng):
    spectra = torch.from_numpy(rng.standard_normal((3, 12, 2)) + 1j * rng.standard_normal((3, 12, 2)))

    def output_power(masks):
        return filters.powers(filters.apply(filters.gev(*filters.covariances(spectra, masks)), spectra))

    assert torch.autograd.gradcheck(output_power, torch.from_numpy(rng.uniform(0.1, 1, (2, 12, 2))).requires_grad_())


def test_each_scaling_leaves_a_point_source_undistorted(rng):
    steering = torch.from_numpy(rng.standard_normal((5, 4)) + 1j * rng.standard_normal((5, 4)))
    speech, noise = steering[..., None] @ steering[:, None].conj(), hermitian(rng)
    textbook = np.linalg.solve(noise, steering[..., None].numpy())[..., 0]
    textbook *= (steering[:, 2].numpy().conj() / np.vecdot(steering.numpy(), textbook))[:, None]
    weights = filters.gev(speech, noise)
    np.testing.assert_allclose(filters.mvdr(speech, noise, 2), textbook, atol=1e-4)
    np.testing.assert_allclose(filters.match_reference(weights, speech, 2), textbook, atol=1e-4)
    gains = torch.linalg.vecdot(filters.blind_normalisation(weights, noise), steering).abs()
    np.testing.assert_allclose(gains, steering.abs().square().mean(dim=1).sqrt(), rtol=1e-6)
    joined = filters.join_phases(weights)
    np.testing.assert_allclose(torch.linalg.vecdot(joined[:-1], joined[1:]).angle(), 0, atol=1e-9)


def test_ideal_masks_follow_their_thresholds():
    decibels = torch.tensor([-11.0, -9, 1, 6])[:, None].expand(4, 513)
    speech, noise = ideal_masks(10 ** (decibels / 10), torch.ones(4, 513))[:, :, [2, 50, 400, 505]].int().tolist()
    assert speech == [[0, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0]]
    assert noise == [[1, 1, 1, 1], [1, 0, 0, 1], [1, 0, 0, 1], [1, 0, 0, 1]]


def untrained(**settings):
    torch.manual_seed(0)
    weights = {name: tensor.numpy() for name, tensor in MaskNetwork(TINY).state_dict().items()}
    return masked.MaskBeamformer(TINY, weights, Beamformer(**settings), Hardware(device="cpu", precision="float32"))


@pytest.mark.parametrize("gains", [(0, 0, 0), (1, 1, 1), (1, 0, 0), (1, -2, 0.5)])
@pytest.mark.parametrize("length", [1, 3000])
def test_silent_identical_and_dead_channels_stay_finite(gains, length, rng):
    channels = np.outer(gains, 3000 * rng.standard_normal(length)).astype(np.float32)
    beamformers = [untrained(method="gev", scaling=scaling) for scaling in ("ban", "reference", "none")]
    for beamformer in (*beamformers, untrained(method="mvdr", pooling="median"), DelayAndSum(DelaySum(), RATE)):
        output = beamformer(channels)
        assert output.shape == (length,) and np.isfinite(output).all()
    objective = OutputObjective(MaskNetwork(TINY))
    objective(torch.from_numpy(channels[None] / 3000), torch.randn(1, length), progress=0)["loss"].backward()
    assert all(weight.grad.isfinite().all() for weight in objective.parameters())


def test_blocks_join_without_a_seam(rng, monkeypatch):
    channels, beamformer = rng.standard_normal((3, 9001), np.float32), untrained(method="mvdr")
    beamformer.network = lambda spectra: torch.stack([spectra.abs() - 10, 10 - spectra.abs()])  # It needs no context.
    whole = beamformer(channels)
    monkeypatch.setattr(masked, "BLOCK", 20)
    np.testing.assert_allclose(beamformer(channels), whole, atol=1e-3)


@pytest.mark.parametrize("method", ["gev", "mvdr"])
def test_ideal_masks_cancel_a_noise_far_beyond_the_six_decibels_of_summing(method, rng):
    source = rng.standard_normal(RATE) * (np.arange(RATE) % 4000 > 2000)
    channels = delayed(source, [0, 3, -4, 5]) + delayed(rng.normal(0, 0.5, RATE), [0, -5, 6, -7])
    channels += rng.normal(0, 0.01, channels.shape)
    talking = torch.from_numpy(np.where(np.arange(RATE // TINY.shift) * TINY.shift % 4000 > 2000, 9, -9))[:, None]
    beamformer = untrained(method=method, scaling="reference")
    beamformer.network = lambda spectra: torch.stack([talking, -talking])[:, None].expand(2, *spectra.shape)
    assert snr(beamformer(channels), source) > 12


def test_a_trained_network_tells_speech_from_pauses(masks, rng):
    network = MaskNetwork(MaskLayers.parse(read_description(masks, "masks")))
    load_weights(network, read_arrays(masks, "masks"))
    source = Voice(rng).say(2, RATE, rng) * (np.arange(2 * RATE) > RATE)
    mixture = torch.from_numpy(source + 0.3 * source.std() * noise(2 * RATE, rng)).float()
    pause, speech = (
        half[..., 10:100].mean(dim=(1, 2))
        for half in network(filters.stft(mixture[None], 256))[:, 0].sigmoid().chunk(2, 1)
    )
    assert speech[0] > pause[0] + 0.1 and speech[1] < pause[1] - 0.1


def test_real_recordings(shared, masks):
    files = {path.stem: path for path in sorted((shared / "formats/array").glob("*.wav"))}
    arrays(files)
    for options in ("", f"method=gev scaling=reference --model {masks}", f"method=mvdr --model {masks}"):
        sv(f"beamform data out {options} --jobs 1")
        for name, output in outputs("out").items():
            channels = soundfile.read(files[name])[0].T
            assert len(output) == channels.shape[1] and max(snr(output, channel) for channel in channels) > 0
    for path in files.values():  # Sound crosses this array in about three samples.
        channels = soundfile.read(path, dtype="float32")[0].T
        delays = DelayAndSum(DelaySum(), RATE).delays(channels)[0]
        loudness = np.array([cut(channels[0], 4000 * n - 2000, 4000).std() for n in range(len(delays))])
        in_speech = delays[loudness > np.median(loudness)]
        assert np.abs(in_speech).max() <= 4 and in_speech.any()


def test_one_file_for_each_microphone_with_offsets_and_a_dead_one(rng, capsys):
    source = rng.normal(0, 0.1, 3 * RATE)
    for name, (late, early) in {"a": (0, 900), "b": (7000, 0), "c": (300, 4000), "d": (0, 0)}.items():
        write_audio(
            f"{name}.wav", (name != "d") * (source + rng.normal(0, 0.1, len(source)))[late : len(source) - early]
        )
    arrays({name: f"{name}.wav" for name in "abcd"})
    assert "utt2array" in refusal("beamform data out")
    write("data/utt2array", "a x\nb x\nc x\n")
    assert "one label for d" in refusal("beamform data out")
    write("data/utt2array", "\ufeffa\tx\r\nb x\r\n\r\nc x\r\nd x\r\n")
    write("data/utt2mic", "a 1\nb 2\nc 3\nd 4\n")
    write("data/utt2room", "a hall\nb hall\nc hall\nd hall\n")
    sv("beamform data out")
    assert len(outputs("out")["x"]) == len(source) and snr(outputs("out")["x"], source) > 4
    assert Path("out/utt2room").read_text() == "x hall\n" and not Path("out/utt2mic").exists()
    write("poor", "\ufeff1, 3\r\nmc9\r\n")
    sv("beamform data out --without poor")
    assert "no microphone mc9" in capsys.readouterr().err
    np.testing.assert_array_equal(outputs("out")["x"], audio.load("b.wav")[0][:, 0])
    assert "no microphone mc01" in refusal(f"beamform data out --without {write('poor', 'mc01')}")
    assert "--model" in refusal("beamform data out method=gev")
    for name in "abc":
        write_audio(f"{name}.wav", np.zeros(RATE))
    assert "x (every channel is silent)" in refusal("beamform data out")
    write("data/utt2array", "a w\nb x\nc y\nd z\n")
    assert "only single channels" in refusal("beamform data out")


def test_a_dead_input_that_flickers_is_left_out_but_a_quiet_array_is_not(rng):
    source, flicker = rng.normal(0, 1000, RATE), rng.normal(0, 2, (2, RATE))
    write_audio("dead.wav", np.column_stack([source, 40 + flicker[0]]).astype(np.int16))
    write_audio("quiet.wav", (source / 200 + 2 * flicker).T.round().astype(np.int16))
    arrays({"dead": "dead.wav", "quiet": "quiet.wav"})
    sv("beamform data out")
    np.testing.assert_array_equal(outputs("out")["dead"], source.astype(np.int16))
    assert snr(outputs("out")["quiet"], source) > snr(source / 200 + 2 * flicker[0], source) + 2.5


@pytest.mark.parametrize("method", ["gev", "mvdr"])
def test_speech_goes_on_after_the_best_microphone_dies(method, masks, rng):
    source = Voice(rng).say(4, RATE, rng)
    channels = source / source.std() + rng.standard_normal((3, len(source))) * [[0.01], [0.5], [0.5]]
    channels[0, 2 * RATE :] = 0
    write_audio("a.wav", 0.03 * channels.T)
    arrays({"a": "a.wav"})
    sv(f"beamform data out method={method} --model {masks} --jobs 1")
    before, after = (outputs("out")["a"][half].std() / source[half].std() for half in np.split(np.arange(4 * RATE), 2))
    assert after == pytest.approx(before, rel=0.3)


def test_the_study_of_multi_channel_files(rng):
    for name in "abc":
        write_audio(f"{name}.wav", rng.normal(0, 0.1, (800, 3)) * [1, 1, 1e-3 if name == "c" else 1])
    write_audio("e.wav", rng.normal(0, 0.1, 800))
    arrays({name: f"{name}.wav" for name in "abce"})
    write("trials", "e a tgt\ne b imp\nc a imp\ne c tgt\n")
    sv("split-arrays data trials split")
    assert Path("split/trials-2").read_text() == "e-0 a-2 target\ne-0 b-2 nontarget\nc-0 a-2 nontarget\n"
    assert (
        "c-1 a-1 nontarget" in Path("split/trials-1").read_text()
        and Path("split/dropped").read_text() == "c-2 silent\n"
    )
    assert [each.channel for each in DataDir.read(Path("split")).utterances()] == [0, 1, 2, 0, 1, 2, 0, 1, 0]
    rows = [line.split() for line in Path("split/trials").read_text().splitlines()]
    write("scores", "".join(f"{a} {b} {float((label == 'target') != b.endswith('1'))}\n" for a, b, label in rows))
    sv("study-microphones split scores --save result --poor poor draws=0")
    result = json.loads(Path("result").read_text())
    assert Path("poor").read_text() == "1\n" and list(result["microphones"]) == ["0", "2", "1"]
    assert result["eer"] == pytest.approx(100 * 4 / 11) and result["targets"] == result["nontargets"] == 2
