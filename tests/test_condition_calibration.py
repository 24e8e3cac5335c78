"""Calibration that depends on duration, bandwidth and enrollment count: the fit, its files and its simulation."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.optimize import approx_fprime
from scipy.signal import welch

from sv.errors import UserError
from sv.files.audio import find_audio
from sv.files.datadir import DataDir
from sv.files.models import read_description
from sv.files.tables import read_table
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from sv.methods.calibration import CalibrationSettings
from sv.methods.condition_calibration import (
    CalibrationInputs,
    ConditionCalibration,
    CrossEntropyObjective,
    apply_soft_bounds,
    count_independent_trials,
)
from sv.methods.conditions import Conditions, Coverage
from sv.methods.degradation import NOISE_SLOPES, ColoredNoise, apply_telephone_channel, limit_bandwidth
from sv.methods.features.bandwidth import measure_bandwidth
from sv.methods.metrics import Cost, Roc, actual_dcf
from sv.stages.calibration_report import cross_validate_llrs, format_error_rates
from sv.stages.condition_trials import CalibrationRecording, draw_condition_trials
from sv.stages.recalibration import compute_repeat_counts
from sv.stages.stored_calibration import load_calibration, save_calibration
from sv.stages.trials import TrialSettings
from tests.helpers import refusal, scores, sv, write, write_audio

RATE = 16000


def draw_conditions(rng, trial_count, max_recording_count=1):
    seconds, bandwidths = np.exp(rng.uniform(-0.5, 3, trial_count)), rng.choice([4000.0, 8000.0], trial_count)
    recording_counts = rng.integers(1, max_recording_count + 1, trial_count)
    return Conditions.from_recordings(seconds, bandwidths)._replace(recording_counts=recording_counts)


def draw_planted_trials(rng, trial_count=30_000):
    """Return inputs, labels and the true ratios. Variables from N(+-d^2 / 2, d^2) are their own ratios."""
    enrollment, test = draw_conditions(rng, trial_count, 4), draw_conditions(rng, trial_count)
    narrow_side_count = (enrollment.bandwidths < 8000).astype(int) + (test.bandwidths < 8000)
    shortest_seconds = np.minimum(enrollment.speech_seconds, test.speech_seconds)
    averaging = 1 - 1 / enrollment.recording_counts
    scale = 20 * np.exp(-0.5 / np.sqrt(shortest_seconds) - 0.2 * (narrow_side_count > 0) + 0.3 * averaging)
    offset = -0.4 + 0.1 / np.sqrt(shortest_seconds) - 0.15 * (narrow_side_count == 2) - 0.05 * averaging
    is_target, separation = rng.random(trial_count) < 0.3, scale / 6
    llrs = rng.normal(np.where(is_target, 1, -1) * separation**2 / 2, separation)
    inputs = CalibrationInputs((llrs / scale - offset)[:, None], np.empty((trial_count, 0)), enrollment, test)
    return inputs, is_target, llrs


def fit_calibration(inputs, is_target, session_pairs=None):
    if session_pairs is None:
        session_pairs = np.arange(2 * len(is_target)).reshape(-1, 2)
    return ConditionCalibration.fit(inputs, is_target, session_pairs, "silero", CalibrationSettings())


@pytest.fixture(scope="module")
def planted():
    inputs, is_target, expected_llrs = draw_planted_trials(np.random.default_rng(0))
    return fit_calibration(inputs, is_target), inputs, is_target, expected_llrs


def test_fit_recovers_planted_scale_and_offset(planted):
    calibration, inputs, _, expected_llrs = planted
    errors = np.abs(calibration.compute_llrs(inputs) - expected_llrs)
    assert errors[np.abs(expected_llrs) < 5].mean() < 0.15


def test_cost_at_strict_prior_is_near_minimum_on_new_trials(planted):
    inputs, is_target, _ = draw_planted_trials(np.random.default_rng(1), 200_000)
    llrs, cost = planted[0].compute_llrs(inputs), Cost(0.01)
    assert actual_dcf(llrs, is_target, cost) < Roc.of(llrs, is_target).min_dcf(cost) + 0.02


def test_llrs_are_symmetric_in_single_recordings(planted, rng):
    first, second = draw_conditions(rng, 100), draw_conditions(rng, 100)
    values = rng.standard_normal((100, 1)), np.empty((100, 0))
    forward, backward = CalibrationInputs(*values, first, second), CalibrationInputs(*values, second, first)
    np.testing.assert_array_equal(planted[0].compute_llrs(forward), planted[0].compute_llrs(backward))


def test_conditions_are_not_extrapolated(planted):
    def compute_llr(seconds, recording_count):
        side = Conditions.from_recordings(np.array([seconds]), np.array([8000.0]))
        side = side._replace(recording_counts=np.array([recording_count]))
        return planted[0].compute_llrs(CalibrationInputs(np.ones((1, 1)), np.empty((1, 0)), side, side))[0]

    assert compute_llr(100.0, 10) == compute_llr(1000.0, 100) != compute_llr(5.0, 1)


def test_mixed_band_side_is_the_mean_of_its_bands_and_not_an_intermediate_band():
    side = Conditions.from_recordings(np.ones(2), np.array([4000.0, 8000.0]), np.zeros(2, int))
    np.testing.assert_array_equal(side.band_weights, [[0, 0.5, 0, 0.5]])


def test_gradient_matches_finite_differences(rng):
    is_target = rng.random(200) < 0.4
    columns = rng.standard_normal((200, 2)), rng.standard_normal((200, 3))
    objective = CrossEntropyObjective(*columns, is_target, 30, CalibrationSettings(prior=0.3, penalty=0.1))
    vector = np.append(rng.normal(0, 0.7, 9), [0.8, -1.5, 2])
    expected = approx_fprime(vector, lambda point: objective.evaluate(point)[0])
    np.testing.assert_allclose(objective.evaluate(vector)[1], expected, atol=1e-5)


def test_soft_bounds_equal_ratio_of_mixtures():
    ratios = np.exp(np.linspace(-30, 30, 61))
    np.testing.assert_allclose(
        apply_soft_bounds(np.log(ratios), np.log(0.02), -np.log(0.001)), np.log((ratios + 0.02) / (1 + 0.001 * ratios))
    )


def test_each_session_pair_counts_once():
    assert count_independent_trials(np.array([[0, 1], [1, 0], [0, 1], [0, 2], [2, 1], [1, 2], [3, 0]])) == 4


def test_separable_scores_give_llrs_within_limits(rng):
    inputs, is_target, _ = draw_planted_trials(rng, 2000)
    inputs = inputs._replace(scores=inputs.scores + 50 * is_target[:, None])
    session_pairs = np.column_stack([rng.integers(0, 8, 2000), 8 + ~is_target * rng.integers(1, 7, 2000)])
    llrs = fit_calibration(inputs, is_target, session_pairs).compute_llrs(
        inputs._replace(scores=inputs.scores * 3 - 50)
    )
    np.testing.assert_allclose([llrs.min(), llrs.max()], [-np.log(8 + 2), np.log(48 + 2)], atol=0.01)


def test_mislabeled_targets_raise_lower_bound_to_their_rate(rng):
    inputs, is_target, _ = draw_planted_trials(rng)
    is_outlier = rng.random(len(is_target)) < 0.05
    inputs = inputs._replace(scores=rng.standard_normal(inputs.scores.shape) + 5 * (is_target & ~is_outlier)[:, None])
    assert fit_calibration(inputs, is_target).min_llr == pytest.approx(np.log(0.05), abs=0.15)


def test_fit_follows_unequal_score_variances(rng):
    """As with PLDA, the non-targets have a long left tail, so no straight line fits both priors."""
    inputs, is_target, _ = draw_planted_trials(rng)
    values = np.where(is_target, rng.normal(3, 1, len(is_target)), rng.normal(0, 1, len(is_target)))
    inputs = inputs._replace(scores=-np.exp(-values[:, None] / 3))
    expected_llrs = 3 * (values - 1.5)
    errors = fit_calibration(inputs, is_target).compute_llrs(inputs) - expected_llrs
    assert all(abs(errors[np.abs(expected_llrs - llr) < 0.3].mean()) < 0.25 for llr in (-2, 0, 4.6))


def test_repeat_counts_give_recorded_trials_their_fraction():
    is_degraded = np.arange(100) >= 10
    assert [compute_repeat_counts(is_degraded, fraction)[[0, -1]].tolist() for fraction in (0, 0.5)] == [[1, 1], [9, 1]]


def test_coverage_follows_calibration_data():
    def get_coverage(seconds, bandwidths):
        return Coverage.from_conditions(Conditions.from_recordings(np.array(seconds), np.array(bandwidths)))

    seconds, bandwidths = np.array([0.5, 0.95, 2.9, 600, 2, 2]), np.array([4000, 4000, 4000, 4000, 3000, 8000])
    assert get_coverage([1, 8], [3750, 4000]).contains(seconds, bandwidths).tolist() == [0, 1, 1, 1, 0, 0]
    assert get_coverage([1, 1.5], [3250, 8000]).contains(seconds, bandwidths).tolist() == [0, 1, 1, 0, 1, 1]


def test_stored_calibration_round_trips_and_is_refused_by_format_1_reader(planted):
    save_calibration(planted[0], Path())
    assert load_calibration(Path()) == planted[0]
    with pytest.raises(UserError, match="has format 2"):
        read_description(Path(), "calibration")
    write("calibration.yaml", Path("calibration.yaml").read_text().replace("scale_weights:", "scale_weights:\n- 1"))
    with pytest.raises(UserError, match=r"calibration\.yaml: scale_weights has"):
        load_calibration(Path())


def test_steps_read_conditions_from_extraction_tables(rng, caplog):
    inputs, is_target, _ = draw_planted_trials(rng, 3000)
    lines = {name: [] for name in ("trials", "scores", "enrollments", "tables/utt2dur", "tables/utt2bandwidth")}
    for row, label in enumerate(is_target):
        members = [f"e{row}-{index}" for index in range(inputs.enrollment.recording_counts[row])]
        lines["trials"].append(f"m{row} t{row} {'target' if label else 'nontarget'}")
        lines["scores"].append(f"m{row} t{row} {inputs.scores[row, 0]}")
        lines["enrollments"].append(f"m{row} {' '.join(members)}")
        for ids, side in ((members, inputs.enrollment), ([f"t{row}"], inputs.test)):
            lines["tables/utt2dur"] += [f"{key} {side.speech_seconds[row] / len(ids)}" for key in ids]
            lines["tables/utt2bandwidth"] += [f"{key} {side.bandwidths[row]}" for key in ids]
    for name, rows in lines.items():
        write(name, "\n".join(rows) + "\n")
    options = "--conditions tables --enrolments enrollments"
    sv(f"train-calibration trials scores calibration {options} speech_detector=none")
    sv(f"apply-calibration calibration scores llrs {options}")
    np.testing.assert_allclose(scores("llrs"), fit_calibration(inputs, is_target).compute_llrs(inputs), atol=0.01)
    assert load_calibration(Path("calibration")).speech_detector == "none" and "unreliable" not in caplog.text
    assert "trained with --conditions" in refusal("apply-calibration calibration scores llrs")
    write("tables/utt2bandwidth", Path("tables/utt2bandwidth").read_text().replace("\nt7 ", "\nt7 1000\nunused "))
    sv(f"apply-calibration calibration scores llrs {options}")
    assert "1 trials have unreliable ratios" in caplog.text and len(scores("llrs")) == 3000


def test_cross_validation_never_fits_on_evaluated_speakers(planted, rng):
    calibration, inputs, is_target, _ = planted
    speaker_pairs = rng.integers(0, 10, (len(is_target), 2))
    speaker_pairs[is_target, 1] = speaker_pairs[is_target, 0]

    def fit_marker(rows):
        """Return a calibration whose constant ratio encodes its training speakers as bits."""
        zeros = [0.0] * len(calibration.offset_weights)
        bias = (2 ** np.unique(speaker_pairs[rows])).sum()
        update = {
            "score_weights": [0],
            "scale_weights": zeros,
            "offset_weights": zeros,
            "bias": bias,
            "curvature": 0,
            "max_llr": 1e6,
        }
        return calibration.model_copy(update=update)

    llrs = cross_validate_llrs(fit_marker, inputs, is_target, speaker_pairs)
    is_evaluated = ~np.isnan(llrs)
    training_bits = np.rint(llrs[is_evaluated]).astype(int)
    assert is_evaluated[is_target].all() and is_evaluated[~is_target].any()
    assert not (training_bits[:, None] & 2 ** speaker_pairs[is_evaluated]).any()
    assert set(np.bitwise_count(training_bits)) == {8}


def test_report_gives_error_rates_at_bayes_thresholds():
    llrs, is_target = np.array([8, 5, 3, -1, 1, 2.5, -4, -4, np.nan]), np.arange(9) < 4
    row = format_error_rates(llrs, is_target, {"all": np.ones(9, bool), "no targets": ~is_target}).splitlines()[-1]
    assert row.split()[:3] == ["all", "4", "4"]
    assert [float(word) for word in row.replace("/", " ").split()[5:]] == [25, 50, 25, 25, 50, 0, 75, 0]


def test_enrollment_models_share_no_session_with_tests_and_do_not_predict_labels():
    recordings = []
    for speaker, session, index in np.ndindex(40, 2, 6):
        source, label = Utterance(f"{speaker}/{session}/{index}", str(speaker), ""), f"{speaker}/{session}"
        recordings.append(CalibrationRecording(source.id, source, label, label))
        recordings.append(recordings[-1]._replace(id=f"{source.id}-copy", channel="telephone", is_degraded=True))
    trials, models = draw_condition_trials(recordings, {}, TrialSettings(targets=5000, nontargets=5000))
    by_id, counts = {recording.id: recording for recording in recordings}, {True: [], False: []}
    for model, test, is_target in trials.iter_rows():
        members = [by_id[key] for key in models[model]]
        assert len({member.source.id for member in members}) == len(members)
        assert len({(member.source.speaker, member.channel) for member in members}) == 1
        assert (members[0].source.speaker == by_id[test].source.speaker) == is_target
        assert by_id[test].session not in {member.session for member in members}
        counts[is_target].append(len(members))
    assert set(counts[True]) == {1, 2, 3, 5, 6}
    assert np.mean(counts[True]) == pytest.approx(np.mean(counts[False]), abs=0.12)


@pytest.mark.parametrize(
    ("degrade", "passband", "stopbands"),
    [
        (lambda samples: limit_bandwidth(samples, RATE, 5000), (100, 4500), [(5200, 8000)]),
        (lambda samples: apply_telephone_channel(samples, RATE), (500, 3000), [(0, 120), (4100, 8000)]),
    ],
)
def test_channel_has_specified_band(degrade, passband, stopbands, rng):
    samples = rng.normal(0, 1000, 10 * RATE).astype(np.float32)
    frequencies, power = welch(degrade(samples), RATE, nperseg=512, detrend=False)
    gain_db = 10 * np.log10(power / (2 * 1000**2 / RATE))
    assert np.abs(gain_db[(frequencies >= passband[0]) & (frequencies <= passband[1])]).max() < 1
    assert all(gain_db[(frequencies >= low) & (frequencies <= high)].max() < -30 for low, high in stopbands)


def test_colored_noise_has_specified_slopes():
    noise = ColoredNoise(RATE)
    for index, slope in enumerate(NOISE_SLOPES):
        frequencies, power = welch(noise.read(index, 0, noise.lengths[index]), RATE)
        assert np.polyfit(np.log(frequencies[5:-1]), np.log(power[5:-1]), 1)[0] == pytest.approx(-slope, abs=0.03)


def test_simulation_keeps_degraded_copies_out_of_plain_trials(shared):
    for speaker in sorted((shared / "speech/dev").glob("ls*"))[:3]:
        for index, path in enumerate(find_audio(speaker)[:4]):
            write_audio(f"speech/{speaker.name}/{index % 2}/{index}.wav", soundfile.read(path, frames=3 * RATE)[0])
    sv("make-data speech data")
    sv("simulate-trials data simulated copies=4 condition_copies=30 --jobs 1")
    simulated, read = DataDir.read(Path("simulated")), UtteranceReader(Path("simulated"), RATE, AudioOptions())
    audio = {utterance.id: read(utterance) for utterance in simulated.utterances()}
    plain_ids = {key for line in Path("simulated/trials").read_text().splitlines() for key in line.split()[:2]}
    assert len(plain_ids) == 3 * 4 and 3 * 14 < len(audio) <= 3 * 16
    narrow_ids = {key for key, samples in audio.items() if measure_bandwidth(samples, RATE) <= 4000}
    assert len(narrow_ids) > 8 and not narrow_ids & plain_ids
    assert min(len(audio[key]) for key in plain_ids) > RATE > min(map(len, audio.values()))
    assert max(len(ids.split()) for ids in read_table(Path("simulated/enrollments")).values()) > 1
