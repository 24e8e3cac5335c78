"""The acoustic model's steps on made-up features: resuming, doing nothing twice, and bounded memory."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from sv.errors import BadAudio
from sv.files.alignments import encode_alignment
from sv.files.ark import write_archive
from sv.files.models import write_part
from sv.files.tables import write_table
from sv.methods.acoustic import adaptation, aligner, viterbi
from sv.methods.acoustic.projection import Projection
from sv.methods.acoustic.settings import SenoneLayers
from sv.methods.acoustic.transcripts import Lexicon
from sv.methods.acoustic.tree import monophone_table
from sv.methods.mixtures.gmm import Gmm
from sv.methods.networks.senones import SenoneNetwork
from sv.stages import senones
from tests.helpers import refusal, sv, write

IDS, FRAMES, DIM = [f"u{number}" for number in range(6)], 120, 3
ALIGNER = "train-aligner data lexicon aligner dim=4 senones=12 monophone_iterations=3 triphone_iterations=2"
FMLLR = "dim=4 fmllr_min_count=0 --jobs 1"


@pytest.fixture
def transcribed(rng):
    """The folders data and senones, and a lexicon."""
    write("lexicon", "a x\nb y\n")
    write("data/utt2spk", "".join(f"{key} {key}\n" for key in IDS))
    write_table(Path("data/text"), dict.fromkeys(IDS, "a b a"))
    write_archive(Path("data"), "feats", ((key, rng.standard_normal((FRAMES, DIM), np.float32)) for key in IDS))
    write("senones/num_senones", "5")
    write_archive(Path("senones"), "ali", ((key, encode_alignment(rng.integers(5, size=FRAMES))) for key in IDS))


def watch(monkeypatch, owner, name, stop_at=None):
    """The list of a function's calls. Number `stop_at` is interrupted."""
    calls, original = [], getattr(owner, name)

    def watched(*arguments, **options):
        calls.append(arguments)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, watched)
    return calls


@pytest.mark.parametrize("stop_at", [1, 2, 3])
def test_fmllr_training_goes_on_from_its_last_round(transcribed, monkeypatch, stop_at):
    sv(f"train-fmllr data senones calm {FMLLR}")
    projections, rounds = watch(monkeypatch, Projection, "fit"), watch(monkeypatch, adaptation, "Fmllr", stop_at)
    with pytest.raises(SystemExit):
        sv(f"train-fmllr data senones resumed {FMLLR}")
    sv(f"train-fmllr data senones resumed {FMLLR}")
    assert (len(projections), len(rounds)) == (1, 3 + 1)
    assert Path("resumed/fmllr.safetensors").read_bytes() == Path("calm/fmllr.safetensors").read_bytes()


def test_fmllr_training_needs_speech(transcribed):
    write_archive(Path("data"), "vad", ((key, np.zeros(FRAMES, np.float32)) for key in IDS))
    assert "marks no speech" in refusal(f"train-fmllr data senones fmllr {FMLLR}")


def test_the_aligner_makes_each_kind_of_features_once(transcribed, monkeypatch):
    deltas, projected = watch(monkeypatch, aligner, "add_deltas"), watch(monkeypatch, Projection, "__call__")
    sv(ALIGNER)
    assert len(deltas) == len(projected) == len(IDS)


def test_tying_refuses_the_alignments_of_a_larger_lexicon(transcribed):
    sv(ALIGNER)
    write_archive(Path("senones"), "triphones", [("u0", encode_alignment(np.full(FRAMES, 4**3 * 3)))])
    assert "fewer phones" in refusal("tie-senones aligner data senones tied")


def test_a_long_utterance_is_scored_in_blocks_or_refused_unscored(rng, monkeypatch):
    mixtures = [Gmm(np.full(64, 1 / 64), rng.standard_normal((64, DIM)), np.ones((64, DIM))) for _ in range(12)]
    hmm, transcript = aligner.Hmm.of(monophone_table(4), mixtures), Lexicon({"a": [["x", "y"]]}).compile(["a"])
    frames = rng.standard_normal((2000, DIM), np.float32)
    whole = hmm.align(frames, transcript)
    monkeypatch.setattr(aligner, "BLOCK", 64)
    tracemalloc.start()
    in_blocks, peak = hmm.align(frames, transcript), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(in_blocks.triphones, whole.triphones)
    assert in_blocks.log_likelihood == pytest.approx(whole.log_likelihood) and peak < 1 << 20
    monkeypatch.setattr(viterbi, "MAX_CELLS", 2000)
    scored = watch(monkeypatch, aligner, "expand")
    with pytest.raises(BadAudio, match="too long"):
        hmm.align(frames, transcript)
    assert not scored


@pytest.mark.parametrize("step", ["make-posteriors", "make-bottleneck"])
def test_all_shards_share_one_loaded_network(transcribed, monkeypatch, step):
    layers = SenoneLayers(splices=[[0]], width=4, bottleneck=2)
    weights = {name: tensor.numpy() for name, tensor in SenoneNetwork(DIM, 5, layers).state_dict().items()}
    description = {"origin": None, "feature_dim": DIM, "senones": 5, "network": layers.model_dump()}
    Path("network").mkdir()
    write_part(Path("network"), "senones", description, weights)
    loads = watch(monkeypatch, senones, "read_arrays")
    sv(f"{step} network data out --jobs 1")
    assert len(loads) == 1 and len(list(Path("out").glob("*.ark"))) == len(IDS)
