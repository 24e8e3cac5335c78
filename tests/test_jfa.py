"""The methods for prompted speech, against dense and exhaustive references."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm

from sv.errors import BadAudio, UserError
from sv.methods.acoustic.tied import TiedMixture
from sv.methods.backends.joint_density import JointDensity, JointDensitySettings
from sv.methods.backends.scoring import Trials, score
from sv.methods.mixtures import jfa
from sv.methods.mixtures.adapted import FrameRatios, adapt
from sv.methods.mixtures.gmm import Gmm, one_hot
from sv.methods.mixtures.jfa import Group, Jfa, JfaPosterior, Recording
from sv.methods.mixtures.settings import JfaSettings
from sv.methods.processor import Processor

seeds = st.integers(0, 2**32 - 1)


def random_gmm(rng, count=3, dim=2):
    return Gmm(rng.dirichlet(np.full(count, 5)), rng.normal(0, 1, (count, dim)), rng.uniform(0.5, 2, (count, dim)))


def log_densities(gmm, frames, means=None):
    return norm.logpdf(frames[:, None], gmm.means if means is None else means, np.sqrt(gmm.covariances)).sum(axis=2)


def all_scores(scorer, enrol, test):
    rows = np.indices((len(enrol), len(test))).reshape(2, -1)
    return score(scorer, Trials(enrol, np.ones(len(enrol), int), test, *rows)).reshape(len(enrol), -1)


@given(seeds, st.integers(1, 3), st.integers(1, 3), st.integers(0, 2), st.integers(0, 2), st.booleans())
def test_the_posterior_equals_a_dense_solve(seed, count, vocabulary, x_rank, y_rank, has_diagonal):
    rng = np.random.default_rng(seed)
    codebook = random_gmm(rng)
    shapes = (vocabulary, 3, 2), (3, 2, x_rank), (3, 2, y_rank)
    diagonal = rng.uniform(0.2, 1, (3, 2)).astype(np.float32) * has_diagonal
    model = Jfa(*(rng.normal(0, 0.7, shape).astype(np.float32) for shape in shapes), diagonal)
    recordings = [
        Recording(
            rng.normal(0, 2, (12, 2)).astype(np.float32),
            csr_array(rng.dirichlet(np.full(3, 0.3), 12).astype(np.float32)),
            rng.integers(vocabulary, size=4).repeat(3),
        )
        for _ in range(count)
    ]
    # One weighted regression on every frame and Gaussian, for all the factors at once.
    ends = np.cumsum([count * x_rank, vocabulary * y_rank, vocabulary * 6])
    precision, linear = np.eye(ends[-1]), np.zeros(ends[-1])
    for number, (frames, posteriors, words) in enumerate(recordings):
        for (frame, shares, word), gaussian in product(zip(frames, posteriors.toarray(), words, strict=True), range(3)):
            design = np.hstack(
                [
                    np.kron(np.eye(count)[number], model.channel[gaussian]),
                    np.kron(np.eye(vocabulary)[word], model.speaker[gaussian]),
                    np.kron(np.eye(3 * vocabulary)[3 * word + gaussian], np.diag(diagonal[gaussian])),
                ]
            )
            white = (frame - codebook.means[gaussian]) / np.sqrt(codebook.covariances[gaussian])
            precision += shares[gaussian] * design.T @ design
            linear += shares[gaussian] * design.T @ (white - model.means[word, gaussian])
    x, y, z = np.split(np.linalg.solve(precision, linear), ends[:2])
    group = Group.of(recordings, codebook)
    for tolerance, error in ((1e-6, 2e-4), (jfa.TOLERANCE, 1e-2)):
        found = JfaPosterior(model, tolerance)(group)
        np.testing.assert_allclose(found.x, x.reshape(count, x_rank), atol=error)
        np.testing.assert_allclose(found.y, y.reshape(vocabulary, y_rank)[group.words], atol=error)
        np.testing.assert_allclose(found.z, z.reshape(vocabulary, 3, 2)[group.words], atol=error)


@pytest.mark.parametrize("vocabulary, speakers", [(1, 300), (3, 120)])
def test_em_recovers_planted_u_v_and_d(rng, vocabulary, speakers):
    count, dim = 4, 6
    codebook = random_gmm(rng, count, dim)
    u, v = rng.normal(0, 0.5, (2, count, dim, 2))
    d, m = rng.uniform(0.3, 0.9, (count, dim)), rng.normal(0, 0.5, (vocabulary, count, dim))
    words, gaussians = np.indices((vocabulary, count, 8))[:2].reshape(2, -1)
    groups = []
    for _ in range(speakers):
        own = m + np.einsum("cdk,wk->wcd", v, rng.standard_normal((vocabulary, 2))) + d * rng.standard_normal(m.shape)
        recordings = []
        for _ in range(4):
            white = (own + u @ rng.standard_normal(2))[words, gaussians] + rng.standard_normal((len(words), dim))
            frames = codebook.means[gaussians] + white * np.sqrt(codebook.covariances[gaussians])
            recordings.append(Recording(frames.astype(np.float32), one_hot(gaussians, count), words))
        groups.append(Group.of(recordings, codebook))
    model, bounds = Jfa.start(groups, vocabulary, JfaSettings(channel_rank=2, speaker_rank=2, relevance=8)), []
    for _ in range(14):
        model, bound = jfa.improve(model, groups, Processor(), update_diagonal=True)
        bounds.append(bound)
    assert (np.diff(bounds) > -1e-5).all() and bounds[-1] > bounds[0]
    for found, planted in ((model.channel, u), (model.speaker, v)):
        found, planted = found.reshape(-1, 2), planted.reshape(-1, 2)
        assert np.degrees(subspace_angles(found, planted)).max() < 10
        assert np.linalg.norm(found @ found.T - planted @ planted.T) < 0.25 * np.linalg.norm(planted @ planted.T)
    assert np.linalg.norm(model.diagonal - d) < 0.1 * np.linalg.norm(d)


@given(seeds, st.booleans(), st.booleans(), st.integers(1, 3))
def test_the_back_end_is_a_difference_of_gaussian_log_densities(seed, full, tied, words):
    rng, dim = np.random.default_rng(seed), 4
    pairs = rng.standard_normal((60, words, 2 * dim)) @ (np.eye(2 * dim) + rng.uniform(0, 0.4, (2 * dim, 2 * dim)))
    sides = [side.reshape(60, -1).astype(np.float32) for side in np.split(pairs, 2, axis=2)]
    blocks = [[side[:25] for side in sides], [side[25:] for side in sides]]
    backend = JointDensity.of_pairs(blocks, (words, dim), JointDensitySettings(full=full, tied=tied, smoothing=0))
    enrol, test = (rng.standard_normal((n, words, dim)) * (rng.random((n, words, 1)) < 0.7) for n in (2, 3))
    expected = np.zeros((2, 3))
    for i, j, word in product(range(2), range(3), range(words)):
        if test[j, word].any():
            seen = pairs.reshape(-1, 2 * dim) if tied else pairs[:, word]
            target = seen.T @ seen / len(seen) * (1 if full else np.tile(np.eye(dim), (2, 2)))
            other = target * np.kron(np.eye(2), np.ones((dim, dim)))
            # The ratio is quadratic, so these points give its mean over e ~ N(0, A), for a word that was not enrolled.
            axes = np.sqrt(dim) * np.linalg.cholesky(target[:dim, :dim]).T
            own = [enrol[i, word]] if enrol[i, word].any() else [*axes, *-axes]
            same, apart = (
                multivariate_normal(cov=cov).logpdf([[*e, *test[j, word]] for e in own]) for cov in (target, other)
            )
            expected[i, j] += np.mean(same - apart)
    enrol, test = (side.reshape(len(side), -1).astype(np.float32) for side in (enrol, test))
    np.testing.assert_allclose(all_scores(backend, enrol, test), expected, atol=2e-3, rtol=1e-3)
    terms, weights = backend.terms(enrol.repeat(3, axis=0), np.tile(test, (2, 1)), 2), rng.random(2 * words)
    np.testing.assert_allclose(terms.sum(axis=1), expected.ravel(), atol=2e-3, rtol=1e-3)
    np.testing.assert_allclose(all_scores(backend.weighted(weights), enrol, test).ravel(), terms @ weights, atol=2e-3)


def test_the_back_end_stays_finite_on_too_little_data(rng):
    same = rng.standard_normal((2, 10)).astype(np.float32) * (np.arange(10) < 4)
    for full in (False, True):
        backend = JointDensity.of_pairs([(same, same)], (2, 5), JointDensitySettings(full=full, smoothing=0))
        assert np.isfinite(all_scores(backend, *rng.standard_normal((2, 3, 10), np.float32))).all()
    with pytest.raises(UserError, match="no target trial has a word on both sides"):
        JointDensity.of_pairs([(same, same[:, ::-1])], (2, 5), JointDensitySettings())


def exhaustive(scores, prompt, length):
    """The best total over every choice of pauses and of durations."""
    totals = [-np.inf]
    for pauses in product((0, 1), repeat=len(prompt) + 1):
        states = [0] * pauses[0]
        for word, pause in zip(prompt, pauses[1:], strict=True):
            states += [*range(1 + word * length, 1 + (word + 1) * length), *[0] * pause]
        for cuts in combinations(range(1, len(scores)), len(states) - 1) if states else ():
            totals.append(scores[np.arange(len(scores)), np.repeat(states, np.diff([0, *cuts, len(scores)]))].sum())
    return max(totals)


@given(seeds, st.lists(st.integers(0, 1), min_size=1, max_size=3), st.integers(1, 2), st.integers(1, 6))
def test_alignment_and_the_prompt_check_equal_exhaustive_search(seed, prompt, length, count):
    rng = np.random.default_rng(seed)
    codebook, frames = random_gmm(rng), rng.normal(0, 1.5, (count, 2)).astype(np.float32)
    hmm = TiedMixture(codebook, rng.dirichlet(np.full(3, 0.5), 1 + 2 * length).astype(np.float32) + 1e-6, length)
    reference = logsumexp(log_densities(codebook, frames)[:, None] + np.log(hmm.weights), axis=2)
    densities, peaks = hmm.densities(frames)
    if count < len(prompt) * length:
        with pytest.raises(BadAudio, match="too short"):
            hmm.align(hmm.scores(densities), np.array(prompt))
        return
    found, best = hmm.align(hmm.scores(densities), np.array(prompt)), exhaustive(reference, prompt, length)
    assert found.log_likelihood + peaks == pytest.approx(best, abs=1e-3)
    assert reference[np.arange(count), found.states].sum() == pytest.approx(best, abs=1e-3)
    assert [set(hmm.words(found.states[found.places == place])) for place in range(len(prompt))] == [
        {w} for w in prompt
    ]
    if count <= 4:
        free = max(
            exhaustive(reference, other, length) for n in range(count + 1) for other in product((0, 1), repeat=n)
        )
        shortfall = -hmm.prompt_score(hmm.scores(densities), found)  # per frame of speech
        assert np.count_nonzero(found.states) * shortfall - 1e-3 <= free - best <= count * shortfall + 1e-3
    shares = softmax(log_densities(codebook, frames) + np.log(hmm.weights[found.states]), axis=1)
    np.testing.assert_allclose(hmm.posteriors(frames, found.states, 0).toarray(), shares, atol=1e-4)


def test_gmm_ubm_scores_are_log_likelihood_ratios_of_map_models(rng):
    ubm = random_gmm(rng, 5, 3)
    enrolments, tests = (
        [rng.normal(0.3, 1, (n, 3)).astype(np.float32) for n in sizes] for sizes in ((9, 30), (7, 7, 20))
    )
    shifts, expected = [], []
    for frames in enrolments:
        shares = softmax(log_densities(ubm, frames) + np.log(ubm.weights), axis=1)
        means = (shares.T @ frames + 4 * ubm.means) / (shares.sum(axis=0)[:, None] + 4)
        recording = Recording(frames, csr_array(shares.astype(np.float32)), np.zeros(len(frames), int))
        shifts.append(adapt(Group.of([recording], ubm), 4))
        for test in tests:
            own, any_speaker = (logsumexp(log_densities(ubm, test, m), b=ubm.weights, axis=1) for m in (means, None))
            expected.append((own - any_speaker).mean())
    found = all_scores(FrameRatios(ubm, 5), np.stack(shifts), np.fromiter(tests, object))
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-3)
