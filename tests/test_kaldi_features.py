"""The front end against real Kaldi, on real speech."""

import numpy as np
import pytest
import soundfile

from tests.helpers import load, sv, write, write_audio

MFCC = "--num-mel-bins=30 --num-ceps=24 --high-freq=-400 --snip-edges=false --cepstral-lifter=0"


@pytest.fixture(autouse=True)
def speech(shared, in_scratch_folder):
    samples, _ = soundfile.read(shared / "formats/wespeaker/speech.flac", dtype="int16")
    write_audio("audio/a/whole.wav", samples)
    write_audio("audio/a/offset.wav", samples[3000:20077] // 2 + 500)
    write_audio("audio/a/short.wav", samples[20000:20900])
    sv("make-data audio data")


def without_lifter(cepstra, options):
    """Back on the scale of log energies: the lifter multiplies by up to 12, and the DCT is orthonormal."""
    lifter = 1 + 11 * np.sin(np.pi * np.arange(cepstra.shape[1]) / 22) * ("lifter=0" not in options)
    return cepstra / np.roll(lifter, -("htk-compat" in options))


def both(kaldi, kind, options, pipeline="", extra=""):
    write(f"{kind}.conf", "\r\n".join(f"{option}  # a comment" for option in options.split()))
    sv(f"make-features data ours --conf {kind}.conf {extra}")
    kaldi(f"compute-{kind}-feats --dither=0 --config={kind}.conf scp:data/wav.scp ark:raw.ark")
    kaldi(f"cat raw.ark {pipeline} > kaldi.ark")
    ours, theirs = load("ours/feats.scp"), load("kaldi.ark")
    assert {key: value.shape for key, value in ours.items()} == {key: value.shape for key, value in theirs.items()}
    return np.concatenate(list(ours.values())), np.concatenate([theirs[key] for key in ours])


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--num-mel-bins=80 --window-type=hamming",
        "--snip-edges=false --use-energy --low-freq=100 --high-freq=7000",
        "--use-energy=true --raw-energy=false --htk-compat=true --energy-floor=1e6",
        "--window-type=hanning --remove-dc-offset=false --preemphasis-coefficient=0",
        "--window-type=rectangular --round-to-power-of-two=false --use-power=false",
        "--window-type=blackman --blackman-coeff=0.4 --frame-length=32 --frame-shift=12.5 --snip-edges=false",
        "--window-type=sine --vtln-warp=1.1",
        "--vtln-warp=0.9 --vtln-low=200 --subtract-mean=true",
    ],
)
def test_log_energies(kaldi, options):
    ours, theirs = both(kaldi, "fbank", options)
    audible = theirs > theirs.max(axis=1, keepdims=True) - 16  # within 70 dB of the frame's peak
    assert audible.mean() > 0.99
    assert np.abs(ours - theirs)[audible].max() < 1e-3


def test_linear_energies(kaldi):
    np.testing.assert_allclose(*both(kaldi, "fbank", "--use-log-fbank=false"), rtol=1e-3)


@pytest.mark.parametrize(
    "options", ["", MFCC, "--use-energy=false --htk-compat=true", "--cepstral-lifter=0 --htk-compat=true"]
)
def test_mfcc(kaldi, options):
    ours, theirs = both(kaldi, "mfcc", options)
    assert np.abs(without_lifter(ours - theirs, options)).max() < 1e-3


@pytest.mark.parametrize(
    ("program", "options"),
    [
        ("add-deltas", "--delta-order=2 --delta-window=3"),
        ("add-deltas", "--delta-order=1"),
        ("apply-cmvn-sliding", "--cmn-window=300 --center=true"),
        ("apply-cmvn-sliding", "--cmn-window=51 --center=true --norm-vars=true"),
        ("apply-cmvn-sliding", "--cmn-window=150"),
        ("apply-cmvn-sliding", "--cmn-window=40 --min-cmn-window=20"),
    ],
)
def test_deltas_and_sliding_mean(kaldi, program, options):
    ours, theirs = both(kaldi, "mfcc", MFCC, f"| {program} {options} ark:- ark:-", options.replace("--", ""))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        "--vad-energy-threshold=9",
        "--vad-energy-threshold=8.5 --vad-frames-context=2",
        "--vad-energy-threshold=17 --vad-energy-mean-scale=0 --vad-frames-context=2 --vad-proportion-threshold=0.12",
    ],
)
def test_vad(kaldi, options):
    write("vad.conf", options.replace(" ", "\n"))
    both(kaldi, "mfcc", MFCC, extra="--conf vad.conf")
    kaldi("compute-vad --config=vad.conf ark:raw.ark ark:vad.ark")
    ours, theirs = load("ours/vad.scp"), load("vad.ark")
    assert 0.2 < theirs["a/whole.wav"].mean() < 0.95
    for key in theirs:
        np.testing.assert_array_equal(ours[key], theirs[key])


def test_the_whole_ivector_front_end(kaldi):
    vad = "--vad-energy-threshold=5.5 --vad-proportion-threshold=0.12 --vad-frames-context=2"
    pipeline = (
        "| add-deltas --delta-window=3 ark:- ark:- | apply-cmvn-sliding --center --cmn-window=300 ark:- ark:-"
        f"| select-voiced-frames ark:- 'ark:compute-vad {vad} ark:raw.ark ark:- |' ark:-"
    )
    np.testing.assert_allclose(*both(kaldi, "mfcc", MFCC, pipeline, "--conf features/mfcc24-deltas"), atol=1e-3)


def test_dither_has_kaldis_level_and_is_repeatable(kaldi):
    write_audio("silence/a/a.wav", np.zeros(80000))
    sv("make-data silence quiet")
    for out in ("first", "second"):
        sv(f"make-features quiet {out} kind=fbank dither=1")
    kaldi("compute-fbank-feats scp:quiet/wav.scp ark:kaldi.ark")
    first, second, theirs = (load(name)["a/a.wav"] for name in ("first/feats.scp", "second/feats.scp", "kaldi.ark"))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first.mean(axis=0), theirs.mean(axis=0), atol=0.25)
