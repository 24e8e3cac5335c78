from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression
from scipy.stats import norm

from sv.methods.bootstrap import resampled_rocs
from sv.methods.metrics import Cost, Roc, actual_dcf, cllr

tied_scores = st.lists(st.integers(-4, 4), min_size=1, max_size=30)
costs = st.builds(Cost, st.floats(0.001, 0.999), st.floats(0.1, 10), st.floats(0.1, 10))


def join(targets, nontargets):
    return np.array([*targets, *nontargets], float), np.arange(len(targets) + len(nontargets)) < len(targets)


def rates(targets, nontargets):
    """Miss and false-alarm rates at every threshold, by counting."""
    return [(np.mean(np.less(targets, t)), np.mean(np.greater_equal(nontargets, t))) for t in np.arange(-4.5, 5)]


@given(tied_scores, tied_scores, costs)
def test_min_dcf_is_the_best_threshold(targets, nontargets, cost):
    miss, false_alarm = cost.miss * cost.prior, cost.false_alarm * (1 - cost.prior)
    best = min(miss * m + false_alarm * f for m, f in rates(targets, nontargets)) / min(miss, false_alarm)
    assert Roc.of(*join(targets, nontargets)).min_dcf(cost) == pytest.approx(best)
    assert actual_dcf(*join(targets, nontargets), cost) >= best - 1e-9


@given(tied_scores, tied_scores)
def test_eer_lies_on_the_roc(targets, nontargets):
    points = np.array(rates(targets, nontargets))
    dense = np.concatenate([np.linspace(a, b, 2001) for a, b in pairwise(points)])
    crossing = dense[np.abs(dense[:, 0] - dense[:, 1]).argmin()].mean()
    assert Roc.of(*join(targets, nontargets)).eer() == pytest.approx(crossing, abs=1e-3)


@given(tied_scores, tied_scores)
def test_min_cllr_is_cllr_after_isotonic_regression(targets, nontargets):
    scores, labels = join(targets, nontargets)
    _, level, counts = np.unique(scores, return_inverse=True, return_counts=True)
    posterior = isotonic_regression(np.bincount(level, labels) / counts, weights=counts).x[level].clip(1e-12, 1 - 1e-12)
    llrs = np.log(posterior / (1 - posterior) * len(nontargets) / len(targets))
    assert Roc.of(scores, labels).min_cllr() == pytest.approx(cllr(llrs, labels), abs=1e-8)


def test_constant_scores_are_worth_nothing():
    scores, labels = join([0] * 3, [0] * 70)
    roc = Roc.of(scores, labels)
    assert (roc.eer(), roc.min_dcf(Cost(0.01)), roc.min_cllr(), cllr(scores, labels)) == pytest.approx((0.5, 1, 1, 1))


def test_calibrated_gaussians_match_the_closed_form(rng):
    scores, labels = join(rng.normal(4.5, 3, 100_000), rng.normal(-4.5, 3, 100_000))
    roc, cost = Roc.of(scores, labels), Cost(0.01, 10, 1)
    threshold = np.log(9.9)
    expected = norm.cdf(threshold, 4.5, 3) + 9.9 * norm.sf(threshold, -4.5, 3)
    assert roc.eer() == pytest.approx(norm.cdf(-1.5), abs=2e-3)
    assert (actual_dcf(scores, labels, cost), roc.min_dcf(cost)) == pytest.approx((expected, expected), abs=0.01)
    assert roc.min_cllr() == pytest.approx(cllr(scores, labels), abs=2e-3)


def speaker_trials(rng, count=30):
    """Speakers differ in how well they match themselves, so their trials are not independent."""
    speakers = np.concatenate(
        [np.tile(rng.integers(count, size=1500), (2, 1)), rng.integers(count, size=(2, 3000))], axis=1
    )
    labels = speakers[0] == speakers[1]
    return (rng.normal(size=4500) + labels * rng.normal(2, 1, count)[speakers[0]]).round(1), labels, speakers


def test_a_draw_equals_copying_the_trials(rng):
    scores, labels, speakers = speaker_trials(rng)
    [roc] = resampled_rocs(scores, labels, speakers, 1, np.random.default_rng(7))
    copies = np.bincount(np.random.default_rng(7).integers(30, size=30), minlength=30)
    repeats = [copies[a] if a == b else copies[a] * copies[b] for a, b in speakers.T]
    slow = Roc.of(scores.repeat(repeats), labels.repeat(repeats))
    assert (roc.eer(), roc.min_dcf(Cost(0.05))) == pytest.approx((slow.eer(), slow.min_dcf(Cost(0.05))))


def test_resampling_predicts_the_spread_over_new_speakers(rng):
    fresh = np.std([Roc.of(*speaker_trials(rng)[:2]).eer() for _ in range(200)])
    predicted = np.mean([np.std([r.eer() for r in resampled_rocs(*speaker_trials(rng), 100, rng)]) for _ in range(10)])
    assert predicted == pytest.approx(fresh, rel=0.25)
