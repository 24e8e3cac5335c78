import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from benchmarks.replicas import writing
from sv.errors import BadAudio, UserError
from sv.files import audio
from sv.files.datadir import DataDir
from sv.files.utterances import AudioOptions, Utterance, UtteranceReader
from tests.helpers import write, write_audio


def tone(rate=16000, seconds=2, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)


def read(source, **options):
    return UtteranceReader(Path(), 16000, AudioOptions(**options))(Utterance("id", "speaker", str(source)))


def error_db(samples, expected):
    middle = slice(2000, 30000)
    return 10 * np.log10(np.mean((samples[middle] / 32768 - expected[middle]) ** 2) / np.mean(expected**2) + 1e-20)


@pytest.mark.parametrize(
    "name", ["1pcbe_shn", "1pcle_shn", "1ulaw_shn", "2alaw", "2pcbe_shn", "2pcle_shn", "2ulaw_shn"]
)
def test_sphere_samples_decode_exactly(shared, name):
    samples, rate = audio.load(str(shared / f"formats/sphere/123_{name}.sph"))
    wav = shared / f"formats/sphere/123_{name.removesuffix('_shn')}.wav"
    expected, expected_rate = soundfile.read(wav, dtype="int16", always_2d=True)
    assert rate == expected_rate
    np.testing.assert_array_equal(samples, expected)


@pytest.mark.parametrize("extension", ["wav", "flac", "ogg", "mp3", "m4a"])
def test_containers_are_read_in_time_whatever_their_name(extension):
    writing.write(Path(f"a.{extension}"), tone())
    shutil.copy(f"a.{extension}", "mislabelled.wav")
    assert error_db(read(f"a.{extension}"), tone()) < -20
    np.testing.assert_array_equal(read("mislabelled.wav"), read(f"a.{extension}"))


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_every_sample_format_has_one_scale(subtype):
    write_audio("a.wav", tone(), subtype=subtype)
    assert error_db(read("a.wav"), tone()) < -30


@pytest.mark.parametrize("rate", [22050, 44100, 48000])
def test_resampling(rate):
    write_audio("a.wav", tone(rate), rate)
    assert len(read("a.wav")) == 32000
    assert error_db(read("a.wav"), tone()) < -60


def test_narrow_band_needs_consent():
    write_audio("a.wav", tone(8000), 8000)
    with pytest.raises(UserError, match="allow_upsample"):
        read("a.wav")
    assert error_db(read("a.wav", allow_upsample=True), tone()) < -60


def test_several_channels_need_a_choice():
    write_audio("a.wav", np.column_stack([tone(), tone(hertz=900)]))
    for options in ({}, {"channel": 2}):
        with pytest.raises(UserError, match=r"2 channels.*channel=0"):
            read("a.wav", **options)
    assert error_db(read("a.wav", channel=1), tone(hertz=900)) < -60


def test_segments_and_sides(rng):
    samples = rng.integers(-999, 999, (32000, 2), np.int16)
    write_audio("call.sph", samples, format="NIST")
    write("data/wav.scp", "left call.sph\nright call.sph\n")
    write("data/reco2file_and_channel", "left call A\nright call B\n")
    write("data/segments", "a left 0.5 1.0\nb right 1.25 -1\nc left 1 2.2 1\nd left 1 3\n")
    write("data/utt2spk", "a x\nb y\nc y\nd x\n")
    reader = UtteranceReader(Path("data"), 16000, AudioOptions())
    a, b, c, d = sorted(DataDir.read(Path("data")).utterances())
    np.testing.assert_array_equal(reader(a), samples[8000:16000, 0])
    np.testing.assert_array_equal(reader(b), samples[20000:, 1])
    np.testing.assert_array_equal(reader(c), samples[16000:, 1])
    with pytest.raises(BadAudio, match="past the end"):
        reader(d)


def test_commands_run_only_with_consent():
    write_audio("a.wav", tone())
    with pytest.raises(UserError, match="allow_commands"):
        read("touch ran; cat a.wav |")
    assert not Path("ran").exists()
    np.testing.assert_array_equal(read("cat a.wav |", allow_commands=True), read("a.wav"))
    with pytest.raises(BadAudio, match="exit status 1"):
        read("cat missing.wav |", allow_commands=True)


@pytest.mark.parametrize("extension", ["wav", "flac", "m4a", "sph", "ogg", "mp3"])
def test_a_file_cut_short_is_refused(extension, rng):
    path, noise = Path(f"a.{extension}"), rng.normal(0, 0.1, 160000)
    write_audio(path, noise, format="NIST") if extension == "sph" else writing.write(path, noise)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(BadAudio):
        read(path)


def test_a_streamed_wav_has_no_length_and_is_whole():
    content = audio.encode_wav(tone() * 32768, 16000)
    write("a.wav", content[:4] + b"\xff" * 4 + content[8:40] + b"\xff" * 4 + content[44:])
    assert len(read("a.wav")) == 32000


def test_unusable_files_say_why():
    write_audio("nan.wav", np.array([0, np.nan]), subtype="FLOAT")
    write_audio("empty.wav", np.zeros(0))
    write("text.wav", "not audio")
    for name, reason in {"nan": "NaN", "empty": "empty", "text": "not recognised", "missing": "No such file"}.items():
        with pytest.raises(BadAudio, match=reason):
            read(f"{name}.wav")


def test_encoding_turns_a_loud_signal_down():
    write("a.wav", audio.encode_wav(tone() * 200000, 16000))
    assert error_db(read("a.wav"), 2 * tone()) < -60


def tagged(content):
    return b"ID3\3\0\0\0\0\x20\0" + bytes(0x20 << 7) + content


@pytest.mark.parametrize("extension", ["flac", "mp3"])
def test_a_large_tag_hides_neither_the_format_nor_a_cut(extension, rng):
    writing.write(path := Path(f"a.{extension}"), rng.normal(0, 0.1, 32000))
    content = path.read_bytes()
    content = content[10 + content[9] :] if content.startswith(b"ID3") else content
    np.testing.assert_array_equal(read(write("tagged", tagged(content))), read(path))
    with pytest.raises(BadAudio):
        read(write("cut", tagged(content[: len(content) // 2])))


@pytest.mark.parametrize("container", ["AIFF", "RF64", "W64", "WAVEX", "AU"])
def test_other_containers_named_wav_are_whole_or_refused(container):
    write_audio("a.wav", tone(), format=container)
    assert error_db(read("a.wav"), tone()) < -60
    with pytest.raises(BadAudio, match="cut short"):
        read(write("a.wav", Path("a.wav").read_bytes()[:30000]))


def flac_claiming(samples):
    write_audio("a.flac", tone())
    content = Path("a.flac").read_bytes()
    return write("claim.flac", content[:21] + (0xF << 36 | samples).to_bytes(5) + content[26:])


def test_a_streamed_flac_has_no_length_and_is_whole():
    np.testing.assert_array_equal(read(flac_claiming(0)), read("a.flac"))


def test_sizes_beyond_the_limits_are_refused():
    write("slow.wav", audio.encode_wav(tone() * 999, 1))
    write_audio("wide.wav", np.zeros((9, 257)))
    flac_claiming(2**31 + 1)
    for name, reason in {"slow.wav": "rate of 1 Hz", "wide.wav": "257 channels", "claim.flac": "2,147,483,649"}.items():
        with pytest.raises(BadAudio, match=reason):
            read(name, allow_upsample=True)


def test_clipped_and_loud_audio_is_kept_but_unscaled_floats_are_not():
    write_audio("clipped.wav", np.int16([32767, -32768] * 9), subtype="PCM_24")
    assert read("clipped.wav").tolist() == [32767, -32768] * 9
    write_audio("loud.wav", 20 * tone(), subtype="FLOAT")
    assert error_db(read("loud.wav"), 20 * tone()) < -60
    write_audio("unscaled.wav", 32768 * tone(), subtype="FLOAT")
    with pytest.raises(BadAudio, match="reach 16384, but full scale is 1"):
        read("unscaled.wav")


def test_a_long_recording_takes_a_small_multiple_of_its_samples():
    write_audio("a.flac", np.zeros(samples := 16000 * 600, np.int16))
    tracemalloc.start()
    length, peak = len(read("a.flac")), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert length == samples and peak < 1.1 * 4 * samples


def test_listed_names_find_files_however_accents_are_stored():
    path = write("root/Jose\u0301/e\u0301.FLAC", "")
    write("root/other/e\u0301.flac", "")
    assert audio.find_listed(["Jos\xe9/\xe9.wav"], [Path("root")], Path("list")) == {
        "Jos\xe9/\xe9.wav": path.absolute()
    }
