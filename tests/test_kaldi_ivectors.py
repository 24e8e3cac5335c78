"""UBMs, posteriors, i-vectors and fMLLR against real Kaldi."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from benchmarks.kaldi import silence_first_factor
from sv.errors import UserError
from sv.files.alignments import FrameTable, encode_alignment, encode_posteriors
from sv.files.ark import write_entry
from sv.files.embeddings import read_embeddings
from sv.files.tables import write_table
from sv.methods.acoustic.fmllr import Fmllr
from sv.methods.acoustic.settings import Adapting
from sv.methods.mixtures import factors
from sv.methods.mixtures.posteriors import Responsibilities
from sv.methods.processor import Processor
from sv.stages.ivector_model import load_ivector_model
from sv.stages.ubm import load_ubm
from tests.helpers import load, refusal, sv, write

FEATS = "scp:features/feats.scp"


@pytest.fixture(scope="module")
def kaldi_models(kaldi, shared, tmp_path_factory):
    """Features of real speech, and Kaldi's UBM, posteriors and extractor, whose covariances are full."""
    folder = tmp_path_factory.mktemp("kaldi")
    for speaker in sorted((shared / "speech/train").glob("ls*"))[:16]:
        shutil.copytree(speaker, folder / "audio" / speaker.name)
    sv(f"make-data {folder}/audio {folder}/data")
    sv(f"make-features {folder}/data {folder}/features --conf features/mfcc30 num_ceps=8 delta_order=1")
    kaldi(
        f"mkdir model && gmm-global-init-from-feats --num-gauss=24 --num-iters=6 {FEATS} model/final.dubm"
        f" && gmm-global-get-post --n=20 --min-post=0.025 model/final.dubm {FEATS} ark,scp:$PWD/post.ark,post.scp"
        " && gmm-global-to-fgmm model/final.dubm full.ubm"
        " && ivector-extractor-init --ivector-dim=10 --use-weights=false full.ubm 0.ie"
        f" && ivector-extractor-acc-stats 0.ie {FEATS} ark:post.ark acc"
        " && ivector-extractor-est 0.ie acc model/final.ie"
        f" && ivector-extract model/final.ie {FEATS} ark:post.ark ark:ivectors.ark",
        cwd=folder,
    )
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(kaldi_models, in_scratch_folder):
    shutil.copytree(kaldi_models, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("audio"))


def assert_same_gmm(ours, theirs):
    for name in ("weights", "means", "covariances"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-3, atol=1e-3)


def test_a_ubm_update(kaldi):
    kaldi(f"gmm-global-acc-stats model/final.dubm {FEATS} gmm.acc && gmm-global-est model/final.dubm gmm.acc next.dubm")
    sv("train-ubm features ours --initial model/final.dubm diagonal_iterations=1 full_iterations=0")
    assert_same_gmm(load_ubm(Path("ours")), load_ubm(Path("next.dubm")))
    assert np.abs(load_ubm(Path("ours")).means - load_ubm(Path("model/final.dubm")).means).max() > 0.1


@pytest.mark.parametrize("binary", ["true", "false"])
def test_every_form_of_ubm_loads(kaldi, binary):
    kaldi(
        f"gmm-global-copy --binary={binary} model/final.dubm copy.dubm",
        f"gmm-global-to-fgmm --binary={binary} model/final.dubm copy.ubm",
    )
    assert_same_gmm(load_ubm(Path("copy.ubm")), load_ubm(Path("copy.dubm")).full())
    write("cut.ubm", Path("copy.ubm").read_bytes()[:-40])
    with pytest.raises(UserError, match="cut short"):
        load_ubm(Path("cut.ubm"))


@pytest.mark.parametrize("form", ["given posteriors", "diagonal UBM", "full UBM", "text"])
def test_ivectors_from_kaldis_extractor(kaldi, form):
    if form == "full UBM":
        # This Kaldi has no fgmm programs, so its unpruned posteriors are pruned here as those would.
        kaldi(f"gmm-global-get-post --n=20 model/final.dubm {FEATS} ark,scp:all.ark,all.scp")
        unpruned = FrameTable(Path("all.scp"), "post.scp")
        with Path("pruned.ark").open("wb") as ark:
            for key in unpruned.index:
                shares = unpruned.posteriors(key, 24).toarray()
                shares[shares < 0.025] = 0
                write_entry(ark, key, encode_posteriors(csr_array(shares / shares.sum(axis=1, keepdims=True))))
        kaldi(f"ivector-extract model/final.ie {FEATS} ark:pruned.ark ark:ivectors.ark")
        Path("model/final.dubm").unlink()
        shutil.copy("full.ubm", "model/final.ubm")
    if form == "text":
        kaldi("ivector-extractor-copy --binary=false model/final.ie text.ie && mv text.ie model/final.ie")
    sv(f"extract model features out {'--posteriors post.scp' * (form == 'given posteriors')}")
    np.testing.assert_allclose(read_embeddings(Path("out")).vectors, list(load("ivectors.ark").values()), atol=2e-3)


@pytest.mark.parametrize("variances", ["false", "true"])
def test_an_em_step_gives_kaldis_ivectors_up_to_a_rotation(kaldi, variances, monkeypatch):
    monkeypatch.setattr(factors, "RESIDUAL_COUNT", 0)  # The two guard small covariances differently; here neither does.
    monkeypatch.setattr(factors, "MAX_SHRINK", 1e-6)
    silence_first_factor(Path("0.ie"))
    kaldi(
        f"ivector-extractor-acc-stats --update-variances={variances} 0.ie {FEATS} ark:post.ark acc"
        " && ivector-extractor-est --gaussian-min-count=10 --variance-floor-factor=1e-6 0.ie acc next.ie"
        " && mv 0.ie model/final.ie"
        f" && ivector-extract next.ie {FEATS} ark:post.ark ark:next.ark"
    )
    start = load_ivector_model(Path("model"))  # Kaldi spends its first factor on the means.
    replace(start, subspace=replace(start.subspace, loadings=start.subspace.loadings[..., 1:])).save(Path())
    sv(f"train-ivectors features ours --initial . --posteriors post.scp iterations=1 update_variances={variances}")
    sv("extract ours features out --posteriors post.scp")
    sv("extract model features before")
    ours, theirs, before = (read_embeddings(Path(name)).vectors for name in ("out", "next.ark", "before"))

    def distance(a, b):
        return np.linalg.norm(a @ a.T - b @ b.T) / np.linalg.norm(b @ b.T)

    assert distance(ours, theirs) < 0.01 < distance(before, theirs)


def test_training_on_kaldis_posteriors():
    sv("train-ivectors features ours --posteriors post.scp rank=5")
    assert np.diff(json.loads(Path("ours/objectives.json").read_text())).min() > 0
    assert "--posteriors" in refusal("extract ours features out")
    sv("extract ours features out --posteriors post.scp")
    np.testing.assert_allclose(np.cov(read_embeddings(Path("out")).vectors.T, bias=True), np.eye(5), atol=0.15)


def test_fmllr(kaldi):
    kaldi(f"gmm-global-est-fmllr --spk2utt=ark:features/spk2utt model/final.dubm {FEATS} ark:fmllr.ark")
    gmm, features, transforms = load_ubm(Path("model/final.dubm")), load("features/feats.scp"), load("fmllr.ark")
    assert sum(np.abs(transform - np.eye(16, 17)).max() > 0.3 for transform in transforms.values()) > 10
    for speaker, theirs in transforms.items():
        frames = np.concatenate([matrix for key, matrix in features.items() if key.startswith(f"{speaker}/")])
        posteriors = Responsibilities(gmm, Processor()).posteriors(frames, len(gmm), 0)[0]
        np.testing.assert_allclose(Fmllr(gmm, Adapting()).estimate(frames, posteriors), theirs, atol=2e-3)


def test_alignments_and_posteriors_in_both_directions(kaldi, rng):
    labels, shares = rng.integers(30, size=50), rng.random((50, 30), np.float32)
    shares[shares < 0.3], shares[7] = 0, 0
    for name, content in (("ali", encode_alignment(labels)), ("post", encode_posteriors(csr_array(shares)))):
        with Path(f"our-{name}.ark").open("wb") as ark:
            write_table(Path(f"our-{name}.scp"), {key: f"{ark.name}:{write_entry(ark, key, content)}" for key in "ab"})
    kaldi(
        "copy-int-vector scp:our-ali.scp ark,scp:a.ark,a.scp",
        "ali-to-post scp:our-ali.scp ark,scp:b.ark,b.scp",
        "copy-post --scale=0.5 scp:our-post.scp ark,scp:c.ark,c.scp",
    )
    a, b, c = (FrameTable(Path(f"{name}.scp"), "post.scp") for name in "abc")
    for key in "ab":
        np.testing.assert_array_equal(a.alignment(key), labels)
        np.testing.assert_array_equal(b.posteriors(key, 30).toarray(), np.eye(30)[labels])
        np.testing.assert_array_equal(c.posteriors(key, 30).toarray(), shares / 2)
        for mistake in (lambda key=key: a.posteriors(key, 30), lambda key=key: c.posteriors(key, 20)):
            with pytest.raises(UserError):
                mistake()
