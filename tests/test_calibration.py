"""Calibration, quality measures and fusion."""

from pathlib import Path

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sv.methods.calibration import Calibration, CalibrationSettings, fit_logistic, quality_features
from tests.helpers import refusal, scores, sv, write


def gaussian_scores(rng, separations, count=20_000):
    """Unit-variance scores (trials, systems), whose true LLR is the sum of d (s - d / 2)."""
    is_target = rng.random(count) < 0.2
    return rng.standard_normal((count, len(separations))) + np.outer(is_target, separations), is_target


def write_rows(name, *columns):
    return write(name, "".join(f"e{n} t{n} {' '.join(map(str, row))}\n" for n, row in enumerate(zip(*columns))))  # noqa: B905


@pytest.mark.parametrize("prior", [0.5, 0.05])
def test_the_fit_finds_the_true_likelihood_ratio(rng, prior):
    weights, bias = fit_logistic(*gaussian_scores(rng, [2, 1]), prior)
    np.testing.assert_allclose([*weights, bias], [2, 1, -2.5], atol=0.12)


@given(st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_the_scale_of_the_scores_does_not_matter(scale, shift):
    features, is_target = gaussian_scores(np.random.default_rng(0), [2], 200)
    plain, moved = ((x @ (fit := fit_logistic(x, is_target))[0] + fit[1]) for x in (features, features * scale + shift))
    np.testing.assert_allclose(moved, plain, atol=1e-4)


def test_separable_scores_and_constant_inputs_give_finite_weights():
    weights, bias = fit_logistic(np.array([[0.0, 3], [1, 3], [5, 3], [6, 3]]), np.array([False, False, True, True]))
    assert 0 < weights[0] < 10 and weights[1] == 0 and -bias / weights[0] == pytest.approx(3)


def test_quality_removes_a_planted_duration_shift_and_is_not_extrapolated(rng):
    clean, is_target = gaussian_scores(rng, [2])
    sides = rng.uniform(1, 10, (2, len(clean), 3))
    quality = quality_features(*sides)
    np.testing.assert_equal(quality, quality_features(*sides[::-1]))
    shifted = clean + np.log(sides[..., :1].min(axis=0))
    calibration = Calibration.fit(shifted, quality, is_target, CalibrationSettings())
    assert np.abs(calibration(shifted, quality) - 2 * (clean[:, 0] - 1)).mean() < 0.1
    np.testing.assert_equal(calibration(shifted, quality + 100), calibration(shifted, quality + 200))


def test_fusion_matches_scores_by_trial(rng):
    systems, is_target = gaussian_scores(rng, [2, 1], 50_000)
    write_rows("trials", np.where(is_target, "target", "nontarget"))
    write_rows("a", systems[:, 0])
    write("b", "".join(reversed(write_rows("b", systems[:, 1]).read_text().splitlines(keepends=True))))
    sv("train-calibration trials a b fusion")
    sv("apply-calibration fusion a b fused")
    assert np.abs(scores("fused") - (systems @ [2, 1] - 2.5)).mean() < 0.15
    sv("average-scores a b mean")
    np.testing.assert_allclose(scores("mean"), systems.mean(axis=1), atol=1e-6)
    assert "trained on 2 score files" in refusal("apply-calibration fusion a out")
    assert "without --quality" in refusal("apply-calibration fusion a b out --quality trials")
    write_rows("few", systems[1:, 0])
    for order in ("a few", "few a"):
        assert "few: no score for 1 of the trials" in refusal(f"average-scores {order} out")


def test_quality_measures_follow_their_definitions(rng):
    vectors, cohort = rng.standard_normal((3, 4)).astype(np.float32), rng.standard_normal((9, 4)).astype(np.float32)
    write("emb/utt2dur", "c 30\nb 2.5\na 4\n")
    kaldiio.save_ark("emb/e.ark", dict(zip("abc", vectors, strict=True)), scp="emb/embeddings.scp")
    kaldiio.save_ark("cohort.ark", {str(n): vector for n, vector in enumerate(cohort)})

    def expected(vector, seconds):
        cosines = cohort @ vector / np.linalg.norm(cohort, axis=1) / np.linalg.norm(vector)
        return [seconds, np.linalg.norm(vector), np.sort(cosines)[-3:].mean()]

    def measured(trials, options=""):
        sv(f"measure-quality {write('trials', trials)} emb emb cohort.ark quality top=3 {options}")
        return np.loadtxt("quality", usecols=range(2, 8))

    a, b, c = map(expected, vectors, (4, 2.5, 30))
    np.testing.assert_allclose(measured("c a\nb c\n"), [c + a, b + c], rtol=1e-5)
    models = write("models", "m a b\n")
    np.testing.assert_allclose(
        measured("m c\n", f"--enrolments {models}"), expected(vectors[:2].mean(0), 6.5) + c, 1e-5
    )
    write("emb/utt2dur", "a 4\nb nan\nc 1\n")
    assert "seconds for b" in refusal("measure-quality trials emb emb cohort.ark quality")


def test_a_submission_has_the_score_first_between_0_and_1():
    write("scores", "a.wav b.wav -10\na.wav c.wav 30\nb.wav c.wav 0\n")
    sv("make-submission scores out")
    assert Path("out").read_text() == "0.0 a.wav b.wav\n1.0 a.wav c.wav\n0.25 b.wav c.wav\n"
