"""UBMs and total variability, against slow formulas and planted parameters."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag, subspace_angles
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from sv.methods.mixtures import factors, ubm
from sv.methods.mixtures.factors import FactorPosterior, Statistics, Subspace, baum_welch
from sv.methods.mixtures.gmm import Gmm, Moments
from sv.methods.mixtures.posteriors import Responsibilities
from sv.methods.mixtures.symmetric import inverse_cholesky, solve_definite
from sv.methods.processor import Processor, TorchProcessor


@pytest.fixture(params=["numpy", "cpu", *["cuda"] * torch.cuda.is_available()])
def processor(request):
    return Processor(2) if request.param == "numpy" else TorchProcessor(torch.device(request.param))


def random_gmm(rng, count=6, dim=3, full=True, spread=2):
    shapes = rng.normal(0, 0.4, (count, dim, dim)) + np.eye(dim)
    gmm = Gmm(
        rng.dirichlet(np.full(count, 20)), rng.normal(0, spread, (count, dim)), shapes @ shapes.mT + 0.2 * np.eye(dim)
    )
    return gmm if full else gmm.diagonal()


def sample(gmm, count, rng):
    labels = rng.choice(len(gmm), count, p=gmm.weights)
    noise = np.linalg.cholesky(gmm.full().covariances)[labels] @ rng.standard_normal((count, gmm.dim, 1))
    return (gmm.means[labels] + noise[..., 0]).astype(np.float32)


def log_densities(gmm, frames):
    parts = zip(gmm.weights, gmm.means, gmm.full().covariances, strict=True)
    return np.column_stack([np.log(w) + multivariate_normal(m, c).logpdf(frames) for w, m, c in parts])


@pytest.mark.parametrize("full", [False, True])
def test_selected_posteriors_equal_the_slow_formula(full, processor, rng):
    gmm = random_gmm(rng, 40, full=full)
    frames = sample(gmm, 700, rng)
    scores = log_densities(gmm, frames)
    np.put_along_axis(scores, np.argsort(log_densities(gmm.diagonal(), frames))[:, :-7], -np.inf, axis=1)
    expected = softmax(scores, axis=1)
    counted = full | (expected >= 0.05 * expected.max(axis=1, keepdims=True))
    expected[expected < 0.05 * (expected * counted).sum(axis=1, keepdims=True)] = 0
    posteriors, log_likelihood = Responsibilities(gmm, processor).posteriors(frames, 7, 0.05)
    np.testing.assert_allclose(posteriors.toarray(), expected / expected.sum(axis=1, keepdims=True), atol=1e-4)
    assert not full or log_likelihood == pytest.approx(logsumexp(scores, axis=1).sum(), rel=1e-5)


@pytest.mark.parametrize("full", [False, True])
def test_an_em_step_equals_the_slow_formula(full, processor, rng):
    gmm = random_gmm(rng, full=full)
    frames = sample(gmm, 3000, rng)
    shares = softmax(log_densities(gmm, frames), axis=1).T
    covariances = [np.cov(frames.T, aweights=share, bias=True) for share in shares]
    expected = Gmm(shares.mean(axis=1), shares @ frames / shares.sum(axis=1)[:, None], np.array(covariances))
    updated, objective = ubm.improve(gmm, np.array_split(frames, 3), processor)
    for name in ("weights", "means", "covariances"):
        np.testing.assert_allclose(
            getattr(updated, name), getattr(expected if full else expected.diagonal(), name), atol=2e-3
        )
    assert objective == pytest.approx(logsumexp(log_densities(gmm, frames), axis=1).mean(), abs=1e-4)


def test_ubm_training_never_falls_and_finds_planted_gaussians(rng):
    planted = random_gmm(rng, 4, 6, spread=3)
    frames, processor = sample(planted, 20000, rng), Processor(2)
    gmm, objectives = ubm.grow(frames, 4, processor, rng), []
    selector = gmm
    for iteration in range(40):
        selector = gmm if iteration <= 30 else selector
        gmm, objective = ubm.improve(gmm.full() if iteration >= 30 else gmm, [frames], processor, selector, 3)
        objectives.append(objective)
    assert np.diff(objectives).min() > -1e-4
    order = np.linalg.norm(planted.means[:, None] - gmm.means, axis=2).argmin(axis=1)
    np.testing.assert_allclose(gmm.means[order], planted.means, atol=0.1)
    np.testing.assert_allclose(gmm.covariances[order], planted.covariances, atol=0.25)


def test_a_gaussian_without_frames_stays_valid(rng):
    frames = rng.standard_normal((100, 3))
    gmm = Moments.of(frames, csr_array(np.tile([1.0, 0], (100, 1))), full=True).estimate()
    np.testing.assert_allclose(gmm.covariances[1], np.cov(frames.T, bias=True))
    assert np.isfinite(gmm.log_peaks).all()


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(0, 99))
def test_statistics_of_joined_utterances(lengths, seed):
    rng, ends = np.random.default_rng(seed), np.cumsum(lengths)
    frames, shares = rng.standard_normal((ends[-1], 2)), rng.random((ends[-1], 4)).round()
    for (counts, sums), end, length in zip(baum_welch(frames, csr_array(shares), ends), ends, lengths, strict=True):
        np.testing.assert_allclose(counts, shares[end - length : end].sum(axis=0))
        np.testing.assert_allclose(sums, shares[end - length : end].T @ frames[end - length : end], atol=1e-12)


@pytest.mark.parametrize("size", [1, 15, 16, 37, 200])
def test_inverse_cholesky(size, processor, rng):
    roots = rng.standard_normal((2, size, size), np.float32)
    matrices = roots @ roots.mT + np.eye(size, dtype=np.float32)
    found = processor.get(
        inverse_cholesky(processor.put(matrices.copy()), processor.zeros(2, size, size), processor.xp)
    )
    np.testing.assert_allclose(found, np.linalg.inv(np.linalg.cholesky(matrices)), atol=1e-4)


@pytest.mark.parametrize("size", [1, 31, 32, 77, 200])
def test_solve_definite(size, processor, rng):
    roots, columns = rng.standard_normal((2, size, size), np.float32), rng.standard_normal((2, size, 1), np.float32)
    matrices = roots @ roots.mT + np.eye(size, dtype=np.float32)
    found = solve_definite(processor.put(matrices.copy()), processor.put(columns), processor.xp)
    np.testing.assert_allclose(processor.get(found), np.linalg.solve(matrices.astype(float), columns), atol=1e-4)


def planted_statistics(model, count, rng):
    """Utterances whose frames are assigned to their Gaussians without doubt."""
    gaussians = model.gaussians.full()
    roots = np.linalg.cholesky(gaussians.covariances)
    for _ in range(count):
        counts = rng.integers(0, 12, len(gaussians))[:, None]
        white = counts * (model.loadings @ rng.standard_normal(model.rank))
        white += np.sqrt(counts) * rng.standard_normal(white.shape)
        yield Statistics(counts[:, 0], counts * gaussians.means + (roots @ white[..., None])[..., 0])


@pytest.mark.parametrize("full", [False, True])
def test_ivectors_equal_a_dense_solve(full, processor, rng):
    model = Subspace(random_gmm(rng, full=full), rng.standard_normal((6, 3, 18), np.float32))
    utterances, covariances = list(planted_statistics(model, 600, rng)), model.gaussians.full().covariances
    posterior = FactorPosterior(model, processor)
    found = np.concatenate([processor.get(batch) for batch in posterior.means(utterances)])
    in_training = np.concatenate([processor.get(batch.factors) for batch in posterior.infer(utterances)])
    np.testing.assert_allclose(in_training, found, atol=2e-3)
    loadings, precision = (
        (np.linalg.cholesky(covariances) @ model.loadings).reshape(18, 18),
        block_diag(*np.linalg.inv(covariances)),
    )
    for vector, (counts, sums) in zip(found, utterances, strict=True):
        system = np.eye(18) + loadings.T @ (precision * counts.repeat(3)) @ loadings
        centred = (sums - counts[:, None] * model.gaussians.means).reshape(-1)
        np.testing.assert_allclose(vector, np.linalg.solve(system, loadings.T @ precision @ centred), atol=2e-3)


@pytest.mark.parametrize("full", [False, True])
def test_total_variability_never_falls_and_finds_the_planted_subspace(full, processor, rng):
    planted = Subspace(random_gmm(rng, 8, full=full), rng.normal(0, 0.5, (8, 3, 3)).astype(np.float32))
    utterances, true = list(planted_statistics(planted, 3000, rng)), planted.gaussians
    model, objectives = Subspace.random(Gmm(true.weights, true.means + 0.3, true.covariances), 3, rng), []
    for _ in range(10):
        model, objective = factors.improve(model, utterances, processor)
        objectives.append(objective)
    assert np.diff(objectives).min() > -1e-5 and objectives[-1] > objectives[0]
    found, expected = model.loadings.reshape(-1, 3), planted.loadings.reshape(-1, 3)
    assert subspace_angles(found, expected).max() < 0.05
    # The minimum-divergence step also sets the scale.
    assert np.linalg.norm(found @ found.T - expected @ expected.T) < 0.1 * np.linalg.norm(expected @ expected.T)
    np.testing.assert_allclose(model.gaussians.means, true.means, atol=0.1)


def test_the_objective_is_the_marginal_likelihood_up_to_a_constant(rng):
    gaussians, labels, frames = random_gmm(rng, 2, 2), np.array([0, 1, 1, 0, 1]), rng.standard_normal((20, 5, 2))
    utterances = [Statistics(np.bincount(labels), np.eye(2)[labels].T @ x) for x in frames]
    gaps = []
    for _ in range(2):
        shifted = Gmm(gaussians.weights, rng.standard_normal((2, 2)), gaussians.covariances)
        model = Subspace(shifted, rng.standard_normal((2, 2, 2), np.float32))
        loadings = (np.linalg.cholesky(shifted.covariances) @ model.loadings)[labels].reshape(10, 2)
        joint = multivariate_normal(
            shifted.means[labels].ravel(), block_diag(*shifted.covariances[labels]) + loadings @ loadings.T
        )
        gaps.append(
            joint.logpdf(frames.reshape(20, 10)).sum() / 100 - factors.improve(model, utterances, Processor())[1]
        )
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-4)


@pytest.mark.parametrize("full", [False, True])
def test_residual_covariances_are_recovered_and_the_objective_is_exact(full, processor, rng):
    true, loadings, labels = random_gmm(rng, 3, 2, full), rng.standard_normal((3, 2, 1)), np.arange(12) % 3
    noise = np.linalg.cholesky(true.full().covariances)[labels] @ rng.standard_normal((1500, 12, 2, 1))
    frames = true.means[labels] + (loadings[labels] @ rng.standard_normal((1500, 1, 1, 1)) + noise)[..., 0]
    utterances = [Statistics(np.bincount(labels), np.eye(3)[labels].T @ x) for x in frames]
    totals = Moments.of(frames.reshape(-1, 2), csr_array(np.eye(3)[np.tile(labels, 1500)]), full)
    model, objectives = Subspace.random(totals.estimate(), 1, rng), []
    for _ in range(15):
        last, (model, objective) = model, factors.improve(model, utterances, processor, totals)
        objectives.append(objective)
    assert np.diff(objectives).min() > -1e-5
    np.testing.assert_allclose(model.gaussians.covariances, true.covariances, rtol=0.06, atol=0.05)
    covariances = last.gaussians.full().covariances
    shared = (np.linalg.cholesky(covariances) @ last.loadings)[labels].reshape(24, 1)
    joint = multivariate_normal(
        last.gaussians.means[labels].ravel(), block_diag(*covariances[labels]) + shared @ shared.T
    )
    assert objective == pytest.approx(joint.logpdf(frames.reshape(1500, 24)).mean() / 12, abs=1e-4)
