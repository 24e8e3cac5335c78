"""Decisions of the default model, with its trained weights and its shipped calibration, on real speech."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from safetensors.numpy import load_file, save_file

from sv import BadAudio, Embedding, Gallery, UserError, Verifier
from sv.files.audio import find_audio
from sv.files.models import read_arrays, read_description, write_part
from sv.methods.conditions import BAND_KNOTS
from sv.methods.metrics import Cost, Roc, actual_dcf, cllr
from tests.helpers import load, refusal, sv, write_audio

RATE = 16000
SPEAKER_COUNT, MAX_SECONDS = 8, 3


@pytest.fixture(scope="module")
def verifier(campplus):
    return Verifier()


def list_sessions(directory):
    """Return the files of each session, for each speaker with several sessions."""
    speakers = [sorted(path.iterdir()) for path in sorted(directory.iterdir()) if path.is_dir()]
    return [list(map(find_audio, sessions)) for sessions in speakers if len(sessions) > 1]


def read_clip(path):
    return soundfile.read(path, dtype="float32", frames=MAX_SECONDS * RATE)[0]


@pytest.fixture(scope="module")
def sessions(shared):
    speakers = list_sessions(shared / "speech/dev")
    return [speaker for speaker in speakers if len(speaker[0]) >= 5][:SPEAKER_COUNT]


@pytest.fixture(scope="module")
def clips(sessions):
    """Enrollment and test audio, one clip of each speaker, from different sessions."""
    return [[read_clip(speaker[side][0]) for speaker in sessions] for side in (0, 1)]


@pytest.fixture(scope="module")
def clean(verifier, clips):
    return [verifier.embed_batch(side, rate=RATE) for side in clips]


def verify_all(verifier, enrollments, tests):
    """Return the ratios (enrollments, tests). The targets are on the diagonal."""
    return np.array([[verifier.verify(enrollment, test).llr for test in tests] for enrollment in enrollments])


def measure_cllr(llrs):
    return cllr(llrs.ravel(), np.eye(len(llrs), dtype=bool).ravel())


def limit_to_telephone_band(samples):
    return soxr.resample(soxr.resample(samples, RATE, 8000), 8000, RATE)


def test_verify_decides_without_model_argument(campplus, sessions, capsys):
    first, second, other = sessions[0][0][0], sessions[0][1][0], sessions[1][0][0]
    sv(f"verify {first} {second}")
    assert capsys.readouterr().out.startswith("same speaker\n")
    sv(f"verify campplus {first} {other} --json")
    assert json.loads(capsys.readouterr().out)["same_speaker"] is False


def test_verify_imports_no_fitting_libraries(campplus, sessions):
    code = "import sys; from sv.runner.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    arguments = [sys.executable, "-c", code, "verify", *sessions[0][0][:2]]
    modules = set(subprocess.run(arguments, check=True, capture_output=True, text=True).stdout.split())
    assert "torch" in modules and not modules & {"scipy", "sklearn", "polars"}


def test_shipped_calibration_belongs_to_weights_and_front_end(campplus_checkpoint, verifier):
    sv(f"import-model {campplus_checkpoint} model")
    assert Verifier("model").scorer.calibration == verifier.scorer.calibration is not None
    description, arrays = read_description(Path("model"), "model"), read_arrays(Path("model"), "model")
    other_front_end = description | {"features": description["features"] | {"window_type": "hamming"}}
    name = min(name for name in arrays if name.endswith("weight"))
    for changed in ((other_front_end, arrays), (description, arrays | {name: 2 * arrays[name]})):
        write_part(Path("model"), "model", *changed)
        assert not Verifier("model").calibrated


def test_python_embedding_equals_extracted_embedding(verifier, clips):
    write_audio("audio/a.wav", clips[0][0])
    sv("extract campplus audio embeddings")
    np.testing.assert_array_equal(verifier.embed("audio/a.wav"), load("embeddings/embeddings.scp")["a.wav"])


def test_clean_speech_is_well_calibrated(verifier, clean):
    assert measure_cllr(verify_all(verifier, *clean)) < 0.15


@pytest.mark.parametrize(("padding_seconds", "noise_level"), [(2, 0), (15, 1e-3)])
def test_padding_changes_ratios_little(verifier, clips, clean, padding_seconds, noise_level, rng):
    def pad(samples):
        padding = rng.normal(0, noise_level, (2, padding_seconds * RATE)).astype(np.float32)
        return np.concatenate([padding[0], samples, padding[1]])

    padded = [verifier.embed_batch(map(pad, side[:4]), rate=RATE) for side in clips]
    expected, actual = verify_all(verifier, clean[0][:4], clean[1][:4]), verify_all(verifier, *padded)
    assert np.abs(actual - expected).mean() < 0.5


def test_noise_and_tones_get_no_decision(verifier, shared):
    time = np.arange(5 * RATE) / RATE
    ringback = 0.2 * (np.sin(2 * np.pi * 440 * time) + np.sin(2 * np.pi * 480 * time)) * (time % 6 < 2)
    busy_tone = 0.2 * (np.sin(2 * np.pi * 480 * time) + np.sin(2 * np.pi * 620 * time)) * (time % 1 < 0.5)
    helicopter, rain = (find_audio(shared / "noise/eval" / kind)[0] for kind in ("helicopter", "rain"))
    for pair in ((ringback, busy_tone), (helicopter, rain)):
        with pytest.raises(BadAudio, match="no speech"):
            verifier.verify(*pair, rate=RATE)


def test_telephone_band_gets_its_own_ratios(verifier, clips, clean):
    """The baseline is the same embeddings declared as wide-band."""
    narrow = [verifier.embed_batch(map(limit_to_telephone_band, side), rate=RATE) for side in clips]
    mislabeled = [[Embedding(row, row.speech_seconds, 8000) for row in side] for side in narrow]
    both_sides, one_side = verify_all(verifier, *narrow), verify_all(verifier, clean[0], narrow[1])
    assert max(measure_cllr(both_sides), measure_cllr(one_side)) < 0.2
    assert measure_cllr(both_sides) < measure_cllr(verify_all(verifier, *mislabeled)) / 2
    lowest_wide_band_target = np.diag(verify_all(verifier, clean[0], mislabeled[1])).min()
    assert np.diag(one_side).min() > max(0, lowest_wide_band_target)


def test_8_khz_files_need_no_setting(campplus, clips, capsys):
    for name, side in zip("ab", clips, strict=True):
        write_audio(f"{name}.wav", soxr.resample(side[0], RATE, 8000), 8000)
    sv("verify a.wav b.wav")
    assert capsys.readouterr().out.startswith("same speaker\n")
    assert "narrow-band" in refusal("verify a.wav b.wav allow_upsample=false")


def test_extract_accepts_8_khz_files_for_the_default_model(campplus, clips):
    write_audio("audio/a.wav", soxr.resample(clips[0][0], RATE, 8000), 8000)
    sv("extract campplus audio embeddings --jobs 1")
    assert float(Path("embeddings/utt2bandwidth").read_text().split()[1]) <= 4000
    assert "allow_upsample" in refusal("extract campplus audio other allow_upsample=false --jobs 1")


def test_mixed_band_enrollment_is_calibrated_between_the_bands(verifier, clean):
    def compute_llr(*bandwidths):
        enrollment = [Embedding(clean[side][0], 3, bandwidth) for side, bandwidth in enumerate(bandwidths)]
        return verifier.verify(enrollment, Embedding(0.4 * clean[0][0] + clean[1][1], 3, 4000)).llr

    narrow, mixed, wide = compute_llr(4000, 4000), compute_llr(4000, 8000), compute_llr(8000, 8000)
    assert narrow + 0.2 < mixed < wide - 0.2


def test_repeated_enrollment_recording_counts_once(verifier, clean):
    assert verifier.verify([clean[0][0]] * 5, clean[1][1]) == verifier.verify(clean[0][0], clean[1][1])


def test_directory_named_like_the_default_model_does_not_replace_it(verifier):
    Path("campplus").mkdir()
    assert Verifier().model == verifier.model


def test_verify_and_enroll_take_the_same_forms_of_enrollment(verifier, clean):
    batch, test = clean[0][:2], clean[1][0]
    expected = verifier.verify([batch[0], batch[1]], test)
    assert verifier.verify(iter(batch), clean[1][:1]) == expected
    assert verifier.verify(batch.tolist(), test.tolist()).score == pytest.approx(expected.score)
    gallery = Gallery(verifier, "people")
    assert gallery.enroll("Ada", batch) == gallery.enroll("Ben", list(batch)) == 2


def test_invalid_python_input_raises_user_error(verifier, clips, clean):
    with Path("closed").open("wb") as closed_file:
        pass
    for message, recording, rate in (
        ("all zeros", Embedding(np.zeros(192), 3, 8000), None),
        ("is closed", closed_file, None),
        ("rate='16000'", clips[0][0], "16000"),
        ("different lengths", [[0.1, 0.2], [0.1]], RATE),
    ):
        with pytest.raises(UserError, match=message):
            verifier.verify(clean[0][0], recording, rate=rate)


def test_assigning_rows_of_a_batch_drops_their_conditions(verifier, clips, clean):
    batch = verifier.embed_batch(clips[0][:2], rate=RATE)
    batch[[0, 1]] = batch[[1, 0]]
    assert "without its speech_seconds" in verifier.verify(batch[0], clean[1][0]).reason


def test_ambiguous_identification_gives_no_warning_about_the_bounds(campplus, clean, caplog):
    gallery = Gallery(Verifier(prior=0.1), "people")
    for name in ("Ada", "Ben"):
        gallery.enroll(name, clean[0][0])
    assert gallery.identify(clean[0][0]).ambiguous and not caplog.records


def test_short_test_gets_its_own_ratios(verifier, clips, clean):
    short = verifier.embed_batch([clip[RATE : round(1.7 * RATE)] for clip in clips[1]], rate=RATE)
    mislabeled = [Embedding(row, 10, row.bandwidth) for row in short]
    actual_cllr = measure_cllr(verify_all(verifier, clean[0], short))
    assert actual_cllr < min(0.6, measure_cllr(verify_all(verifier, clean[0], mislabeled)))


def test_five_enrollment_recordings_improve_ratios(verifier, sessions, clean):
    enrollments = [
        [first, *verifier.embed_batch(map(read_clip, speaker[0][1:5]), rate=RATE)]
        for first, speaker in zip(clean[0], sessions, strict=True)
    ]
    single_cllr = measure_cllr(verify_all(verifier, *clean))
    assert measure_cllr(verify_all(verifier, enrollments, clean[1])) < single_cllr


def test_uncovered_audio_gets_reason_in_every_interface(verifier, clips, capsys):
    write_audio("a.wav", clips[0][0])
    write_audio("muffled.wav", soxr.resample(clips[1][0], RATE, 4000), 4000)
    result = verifier.verify("a.wav", "muffled.wav")
    assert (result.calibrated, result.llr, result.same_speaker) == (True, None, None)
    assert "test recording" in result.reason and "but the calibration covers" in result.reason
    sv("verify a.wav muffled.wav")
    assert f"no decision: {result.reason}" in capsys.readouterr().out
    sv("enroll campplus people Ada a.wav")
    sv("identify campplus people muffled.wav --json")
    identification = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (identification["speaker"], identification["reason"]) == (None, result.reason)
    with pytest.raises(BadAudio, match="but the calibration covers"):
        Gallery(verifier, "people").enroll("Ada", "muffled.wav")


def test_format_1_gallery_decides_only_if_unknown_bandwidth_does_not_matter(verifier, clean):
    enrollment, test = clean[0][0], clean[1][1]
    Gallery(verifier, "people").enroll("Ada", enrollment)
    arrays = {name: load_file("people")[name] for name in ("names", "vectors", "seconds")}
    save_file(arrays, "people", {"gallery": "1", "extractor": verifier.extractor.digest})
    llrs = [verifier.verify(Embedding(enrollment, enrollment.speech_seconds, hz), test).llr for hz in BAND_KNOTS]
    results = [
        Gallery(Verifier(false_alarm=np.exp(threshold)), "people").identify(test)
        for threshold in (min(llrs) - 1e-6, max(llrs) + 1e-6, (min(llrs) + max(llrs)) / 2)
    ]
    assert [(result.speaker, result.reason) for result in results[:2]] == [("Ada", None), (None, None)]
    assert results[2].speaker is None and "bandwidth of the recordings of Ada" in results[2].reason
    Gallery(verifier, "people").enroll("Ben", test)
    assert load_file("people")["bandwidths"].tolist() == [0, test.bandwidth]


def test_calibration_on_8_khz_speech_does_not_cover_wide_band(campplus, clips):
    for session, speaker in np.ndindex(2, 4):
        write_audio(f"labeled/{speaker}/{session}/0.wav", soxr.resample(clips[session][speaker], RATE, 8000), 8000)
    sv("calibrate campplus labeled model --jobs 1")
    calibrated = Verifier("model")
    assert calibrated.verify("labeled/0/0/0.wav", "labeled/0/1/0.wav")
    result = calibrated.verify(clips[0][0], "labeled/0/1/0.wav", rate=RATE)
    assert result.same_speaker is None and result.reason.startswith("the enrollment recording has")
    with pytest.raises(UserError, match=r"no decision: .* the calibration covers"):
        bool(result)


def test_calibration_on_20_speakers_holds_at_strict_prior(campplus, shared, capsys):
    """With 2 sessions of 2 files each. The evaluated trials are those of the fit."""
    for speaker, speaker_sessions in enumerate(list_sessions(shared / "speech/dev")[:20]):
        for session, paths in enumerate(speaker_sessions[:2]):
            for index, path in enumerate(paths[:2]):
                write_audio(f"labeled/{speaker}/{session}/{index}.wav", read_clip(path)[: 2 * RATE])
    sv("calibrate campplus labeled model condition_copies=2 --jobs 1")
    assert "prior=0.01" in capsys.readouterr().out
    calibrated, paths = Verifier("model"), find_audio(Path("labeled"))
    embeddings = [calibrated.embed(path) for path in paths]
    sides = [[index for index, path in enumerate(paths) if path.parent.name == session] for session in "01"]
    llrs = verify_all(calibrated, *([embeddings[index] for index in side] for side in sides)).ravel()
    is_target = np.array([paths[first].parts[1] == paths[second].parts[1] for first in sides[0] for second in sides[1]])
    cost = Cost(0.01)
    assert actual_dcf(llrs, is_target, cost) < Roc.of(llrs, is_target).min_dcf(cost) + 0.15
