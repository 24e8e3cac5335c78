from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from sv.files.embeddings import write_embeddings
from sv.methods.backends import nda
from sv.methods.backends.backend import SCORERS, Backend
from sv.methods.backends.plda import Plda
from sv.methods.backends.protocol import BackendSettings, PairSettings
from sv.methods.backends.scoring import Normalisation, Trials, normalise, score
from sv.methods.metrics import Roc
from sv.stages.backends import load_backend, save_backend
from tests.helpers import planted_embeddings, refusal, scores, sv, write

BRIEF = PairSettings(steps=10, batch_size=64, count=5000)


def matrix(scorer, enrol, test, counts=None):
    left, right = scorer.factors(enrol, np.ones(len(enrol), int) if counts is None else counts, test)
    return left @ right.T


def eer(backend, vectors, speakers):
    vectors, upper = backend.transform(vectors), np.triu_indices(len(vectors), 1)
    return Roc.of(matrix(backend.scorer, vectors, vectors)[upper], (speakers[:, None] == speakers)[upper]).eer()


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("projection", ["lda", "nda"])
def test_every_back_end_conforms(scorer, projection, rng):
    vectors, speakers, *_ = planted_embeddings(rng, 120)
    seen, original = speakers < 80, vectors.copy()
    backend = Backend.fit(
        vectors[seen], speakers[seen], BackendSettings(scorer=scorer, projection=projection, pairs=BRIEF)
    )
    assert eer(backend, vectors[~seen], speakers[~seen]) < 0.2
    np.testing.assert_array_equal(vectors, original)

    save_backend(backend, Path())
    loaded, tests = load_backend(Path()), backend.transform(vectors)
    whole = matrix(backend.scorer, tests, tests)
    np.testing.assert_allclose(matrix(loaded.scorer, *[loaded.transform(vectors)] * 2), whole, atol=1e-4)
    np.testing.assert_allclose(whole, whole.T, atol=1e-4)
    for count in (1, 2000, 200_000):  # one pair alone, a sparse list and a dense one
        rows = rng.integers(len(tests), size=(2, count))
        listed = score(backend.scorer, Trials(tests, np.ones(len(tests), int), tests, *rows))
        np.testing.assert_allclose(listed, whole[*rows], atol=1e-4)
    assert np.isfinite(matrix(backend.scorer, 0 * tests[:1], tests)).all()


def test_plda_recovers_planted_covariances(rng):
    vectors, speakers, between, within = planted_embeddings(rng, 20000, 4, (2, 5))
    plda = Plda.fit(vectors, speakers, BackendSettings(num_em_iters=100))
    mixing = np.linalg.inv(plda.basis)
    np.testing.assert_allclose(mixing @ mixing.T, within, atol=0.15)
    np.testing.assert_allclose(mixing * plda.psi @ mixing.T, between, atol=0.25)


@pytest.mark.parametrize("count", [1, 3])
def test_plda_scores_are_ratios_of_gaussian_densities(count, rng):
    psi, (enrol, test) = rng.uniform(0.2, 5, 6), rng.standard_normal((2, 6))
    enrol *= np.sqrt(6 / np.sum(enrol**2 / (psi + 1 / count)))
    test *= np.sqrt(6 / np.sum(test**2 / (psi + 1)))
    apart = np.diag([*(psi + 1 / count), *(psi + 1)])
    together = apart + np.diag(psi, 6) + np.diag(psi, -6)
    pair = np.append(enrol, test)
    expected = multivariate_normal(cov=together).logpdf(pair) - multivariate_normal(cov=apart).logpdf(pair)
    plda = Plda(np.zeros(6), np.eye(6), psi)
    assert matrix(plda, enrol[None], test[None], np.array([count])).item() == pytest.approx(expected, abs=1e-4)


def test_nda_scatters_equal_the_slow_formula(rng, monkeypatch):
    vectors, speakers, *_ = planted_embeddings(rng, 30, 5, (1, 9))
    order, between, within = rng.permutation(len(vectors)), np.zeros((5, 5)), np.zeros((5, 5))
    distances = cdist(vectors, vectors, "cosine")
    for index, vector in enumerate(vectors):
        ranked = [other for other in np.argsort(distances[index]) if other != index]
        near, far = ([other for other in ranked if (speakers[other] == speakers[index]) == own][:4] for own in (1, 0))
        if near:
            a, b = distances[index, [near[-1], far[-1]]] ** 2
            between += min(a, b) / (a + b) * np.outer(*[vector - vectors[far].mean(axis=0)] * 2)
            within += np.outer(*[vector - vectors[near].mean(axis=0)] * 2)
    monkeypatch.setattr(nda, "CELLS", 1)  # several blocks
    np.testing.assert_allclose(
        nda.neighbour_scatters(vectors[order], speakers[order], 4, 2), [between, within], atol=0.01
    )


def test_nda_beats_lda_on_multimodal_classes(rng):
    """Each class has two opposite modes in four of the dimensions, so its mean says nothing."""
    classes = np.repeat(np.arange(10), 120)
    vectors = rng.standard_normal((1200, 24), np.float32)
    vectors[:, :4] = 0.3 * vectors[:, :4] + rng.normal(0, 2, (10, 4))[classes] * rng.choice([-1, 1], (1200, 1))
    errors = {}
    for projection in ("lda", "nda"):
        settings = BackendSettings(projection=projection, lda_dim=4, scorer="cosine", length_norm=False)
        projected = Backend.fit(vectors[::2], classes[::2], settings).transform(vectors)
        errors[projection] = np.mean(
            classes[::2][cdist(projected[1::2], projected[::2]).argmin(axis=1)] != classes[1::2]
        )
    assert errors["nda"] < 0.5 * errors["lda"]


def test_fewer_utterances_than_dimensions_still_separate_new_speakers(rng):
    speakers = np.repeat(np.arange(40), 3)
    voices = rng.standard_normal((40, 6)) @ rng.standard_normal((6, 128))
    vectors = (voices[speakers] + 2 * rng.standard_normal((120, 128))).astype(np.float32)
    assert eer(Backend.fit(vectors[:60], speakers[:60], BackendSettings()), vectors[60:], speakers[60:]) < 0.1


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("kind", ["z", "t", "s", "as"])
@pytest.mark.parametrize("shared_sides", [True, False])
def test_normalisation_equals_the_slow_formula(scorer, kind, shared_sides, rng):
    vectors, speakers, *_ = planted_embeddings(rng, 120)
    model, cohort, enrol = (
        SCORERS[scorer].fit(vectors, speakers, BackendSettings(pairs=BRIEF)),
        vectors[:50],
        vectors[50:],
    )
    test, counts = (enrol, np.ones(len(enrol), int)) if shared_sides else (enrol[::-1], rng.integers(1, 4, len(enrol)))
    trials = Trials(enrol, counts, test, *rng.integers(len(enrol), size=(2, 30)))
    raw, expected = score(model, trials), []
    for value, e, t in zip(raw, trials.enrol_rows, trials.test_rows, strict=True):
        z, tn = matrix(model, enrol[[e]], cohort, counts[[e]])[0], matrix(model, cohort, test[[t]])[:, 0]
        sides = {"z": [z], "t": [tn], "s": [z, tn], "as": [np.sort(z)[-10:], np.sort(tn)[-10:]]}[kind]
        expected.append(np.mean([(value - side.mean()) / side.std() for side in sides]))
    np.testing.assert_allclose(
        normalise(raw, model, trials, cohort, Normalisation(norm=kind, top=10)), expected, atol=2e-3
    )


@pytest.fixture
def three_vectors():
    write_embeddings(Path(), "abc", np.array([[3, 4], [8, 6], [0, -1]], np.float32))
    return "embeddings.scp embeddings.scp"


def test_the_default_is_plain_cosine_in_the_lists_order(three_vectors):
    write("trials", "0 c a\n1 a b\n1 b b\n")
    sv(f"score trials {three_vectors} out")
    assert [line[:3] for line in Path("out").read_text().splitlines()] == ["c a", "a b", "b b"]
    np.testing.assert_allclose(scores("out"), [-0.8, 0.96, 1], atol=1e-6)


def test_scoring_refuses_and_keeps_the_old_scores(three_vectors):
    write("out", "old")
    write("trials", "a b\na nobody\n")
    assert "no embedding for nobody" in refusal(f"score trials {three_vectors} out")
    assert "--cohort" in refusal(f"score trials {three_vectors} out norm=z")
    assert "overwritten" in refusal(f"score trials {three_vectors} trials")
    write("trials", "a b\n")
    write("one.scp", Path("embeddings.scp").read_text().splitlines()[0])
    assert "do not vary" in refusal(f"score trials {three_vectors} out --cohort one.scp")
    assert Path("out").read_text() == "old"
