"""LDA, PLDA and files against real Kaldi."""

from pathlib import Path

import kaldiio
import numpy as np
import pytest

from sv.files.ark import load_array, read_ark
from sv.files.embeddings import read_embeddings, write_embeddings
from sv.files.kaldi_models import read_plda
from sv.files.tables import read_table, write_table
from sv.stages.backends import load_backend
from tests.helpers import load, planted_embeddings, refusal, scores, sv, write

CHAIN = (
    "ivector-subtract-global-mean {0}/mean.vec {1} ark:- | transform-vec {0}/transform.mat ark:- ark:-"
    " | ivector-normalize-length ark:- ark:- |"
)
SCP = "scp:embeddings.scp"


@pytest.fixture(autouse=True)
def embeddings(rng, in_scratch_folder):
    vectors, speakers, *_ = planted_embeddings(rng, counts=(1, 12))
    utt2spk = {f"s{speaker:02}-{number:03}": f"s{speaker:02}" for number, speaker in enumerate(speakers)}
    write_embeddings(Path(), utt2spk, vectors)
    write_table(Path("utt2spk"), utt2spk)
    write_table(Path("spk2utt"), {s: " ".join(u for u in utt2spk if utt2spk[u] == s) for s in utt2spk.values()})
    write("trials", "".join(f"{a} {b}\n" for a, b in rng.choice(list(utt2spk), (500, 2))))
    write("model-trials", "".join(f"{utt2spk[a]} {b}\n" for a, b in rng.choice(list(utt2spk), (500, 2))))


@pytest.fixture
def trained(kaldi):
    """Kaldi's back end in kaldi/, and ours in ours/ and, in Kaldi's form, exported/."""
    kaldi(
        f"mkdir kaldi && ivector-mean {SCP} kaldi/mean.vec"
        f" && ivector-compute-lda --dim=6 'ark:ivector-subtract-global-mean {SCP} ark:- |'"
        " ark:utt2spk kaldi/transform.mat"
        f" && ivector-compute-plda ark:spk2utt 'ark:{CHAIN.format('kaldi', SCP)}' kaldi/plda"
    )
    sv("train-backend embeddings.scp ours lda_dim=6")
    sv("export-backend ours exported")


def kaldi_scores(kaldi, folder, enrol=SCP, trials="trials", options=""):
    sides = " ".join(f"'ark:{CHAIN.format(folder, side)}'" for side in (enrol, SCP))
    kaldi(f"ivector-plda-scoring {options} {folder}/plda {sides} {trials} kaldi.scores")
    return scores("kaldi.scores")


@pytest.mark.parametrize("factor", [0, 0.3])
def test_lda(kaldi, factor):
    kaldi(f"ivector-compute-lda --dim=6 --total-covariance-factor={factor} {SCP} ark:utt2spk lda.mat")
    sv(f"train-backend embeddings.scp ours lda_dim=6 centre=false total_covariance_factor={factor}")
    sv("export-backend ours exported")
    ours, theirs = kaldiio.load_mat("exported/transform.mat"), kaldiio.load_mat("lda.mat")
    np.testing.assert_allclose(ours * np.sign(ours[:, :1] * theirs[:, :1]), theirs, atol=1e-4)


def test_plda_training(kaldi):
    kaldi(f"ivector-compute-plda --num-em-iters=3 ark:spk2utt {SCP} plda")
    sv("train-backend embeddings.scp ours lda_dim=0 centre=false length_norm=false num_em_iters=3")
    ours, (mean, basis, psi) = load_backend(Path("ours")).scorer, read_plda(Path("plda"))
    np.testing.assert_allclose(ours.mean, mean, atol=1e-6)
    np.testing.assert_allclose(ours.psi, psi, rtol=1e-5)
    np.testing.assert_allclose(ours.basis.T @ ours.basis, basis.T @ basis, atol=1e-6)


@pytest.mark.parametrize("backend", ["ours", "kaldi", "exported"])
def test_our_scores_equal_kaldis(kaldi, trained, backend):
    sv(f"score trials embeddings.scp embeddings.ark our.scores --backend {backend}")
    np.testing.assert_allclose(scores("our.scores"), kaldi_scores(kaldi, "kaldi"), atol=1e-3)


def test_kaldi_scores_with_our_back_end(kaldi, trained):
    np.testing.assert_allclose(kaldi_scores(kaldi, "exported"), kaldi_scores(kaldi, "kaldi"), atol=1e-3)


def test_enrolment_from_several_utterances(kaldi, trained):
    kaldi(f"ivector-mean ark:spk2utt {SCP} ark:models.ark ark,t:counts.ark")
    theirs = kaldi_scores(kaldi, "kaldi", "ark:models.ark", "model-trials", "--num-utts=ark:counts.ark")
    sv("score model-trials embeddings.scp embeddings.scp our.scores --backend ours --enrolments spk2utt")
    np.testing.assert_allclose(scores("our.scores"), theirs, atol=1e-3)


@pytest.mark.parametrize("binary", ["true", "false"])
def test_a_published_plda(kaldi, shared, binary):
    real = dict(list(load(shared / "formats/kaldi/xvectors.ark").items())[:30])
    kaldiio.save_ark("real.ark", {key: vector[:128] for key, vector in real.items()})
    write("trials", "".join(f"{a} {b}\n" for a in real for b in real))
    kaldi(
        f"ivector-copy-plda --binary={binary} {shared}/formats/kaldi/plda plda"
        " && ivector-plda-scoring plda ark:real.ark ark:real.ark trials kaldi.scores"
    )
    sv("score trials real.ark real.ark our.scores --backend plda")
    np.testing.assert_allclose(scores("our.scores"), scores("kaldi.scores"), atol=1e-3)


def test_real_xvectors_load_and_do_not_fit_the_published_plda(shared):
    ark = shared / "formats/kaldi/xvectors.ark"
    ours = read_embeddings(ark)
    assert ours.vectors.shape == (1025, 256)
    np.testing.assert_array_equal(ours.vectors, list(load(ark).values()))
    write("trials", f"{ours.ids[0]} {ours.ids[1]}\n")
    message = refusal(f"score trials {ark} {ark} out --backend {shared}/formats/kaldi/plda")
    assert "256 dimensions" in message and "128" in message and not Path("out").exists()


@pytest.mark.parametrize("form", ["ark,scp", "ark,t,scp"])
def test_vectors_in_both_directions(kaldi, form):
    kaldi(f"copy-vector {SCP} {form}:copy.ark,copy.scp")
    for name in ("copy.scp", "copy.ark"):
        np.testing.assert_allclose(
            read_embeddings(Path(name)).vectors, list(load("embeddings.ark").values()), rtol=1e-5
        )


@pytest.mark.parametrize(
    "copy", ["ark,scp", "ark,t,scp", *(f"--compress --compression-method={method} ark,scp" for method in (2, 3, 5))]
)
def test_matrices_in_both_directions(kaldi, data, copy):
    sv(f"make-features {data} features kind=mfcc")
    *options, form = copy.split()
    kaldi(
        f"copy-feats {' '.join(options)} scp:features/feats.scp {form}:copy.ark,copy.scp"
        " && copy-feats ark:copy.ark ark:plain.ark"
    )
    plain, index = load("plain.ark"), read_table(Path("copy.scp"))
    assert len(plain) == 72
    for key, matrix in read_ark(Path("copy.ark")):
        np.testing.assert_allclose(matrix, plain[key], atol=1e-3)
        np.testing.assert_array_equal(load_array(index[key], Path()), matrix)


def test_packed_audio_in_both_directions(kaldi, data, packed):
    kaldi(f"mkdir copy && cp {data}/utt2spk copy && wav-copy scp:{packed}/wav.scp ark,scp:$PWD/wav.ark,copy/wav.scp")
    sv("make-features copy from-kaldi kind=mfcc")
    sv(f"make-features {data} direct kind=mfcc")
    np.testing.assert_equal(load("from-kaldi/feats.scp"), load("direct/feats.scp"))
