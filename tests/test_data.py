"""Data dirs, archives and the steps that work on them."""

import gzip
import pickle
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from local import multisv
from sv.errors import UserError
from sv.files.alignments import FrameTable
from sv.files.ark import load_array
from sv.files.datadir import DataDir
from sv.files.embeddings import read_embeddings, write_embeddings
from sv.files.lexicon import read_lexicon
from sv.files.tables import read_table
from sv.files.text import MAX_LINE_BYTES
from sv.files.trials import read_trials
from sv.methods.pairs import draw_pairs
from sv.stages.frames import Frames
from tests.helpers import load, refusal, sv, write, write_audio


def tables(folder):
    return DataDir.read(Path(folder)).tables


def test_make_data_takes_awkward_names(corpus):
    for name in ("007/a b/é|.WAV", "007/x.wav", "Ann Lee/x.flac", "007/._x.wav", ".trash/x.wav"):
        write(f"my audio/{name}", (corpus / "speech/voice000/0/0.wav").read_bytes())
    write("my audio/007/notes.txt", "")
    Path("my audio/007/loop").symlink_to("..")
    sv("make-data 'my audio' data")
    assert tables("data")["utt2spk"] == {"007/a%20b/é|.WAV": "007", "007/x.wav": "007", "Ann%20Lee/x.flac": "Ann%20Lee"}
    sv("make-features data 'my features' --conf features/fbank80")
    assert [matrix.shape[1] for matrix in load("my features/feats.scp").values()] == [80] * 3


def test_audio_needs_a_speaker_folder():
    write_audio("audio/x.wav", np.zeros(9))
    assert "SPEAKER" in refusal("make-data audio data")
    assert not list(Path().glob("*data*"))


def test_tables_as_people_save_them():
    write("data/wav.scp", "\ufeffb\t/my audio/b.wav \r\n\r\n  a   a.wav\r\n")
    write("data/utt2spk", "a 1\r\nb\t01")
    write("data/utt2spk.bak", "not a table")
    assert tables("data") == {"wav.scp": {"a": "a.wav", "b": "/my audio/b.wav"}, "utt2spk": {"a": "1", "b": "01"}}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("utt2spk", "a x\na y\n", "line 2: the id a appears twice"),
        ("utt2spk", "a x y\n", "line 1: expected an id and one value"),
        ("utt2spk", "a x\nb x\n", "wav.scp has no line for b"),
        ("utt2spk", "a x\n".encode("utf-16"), "UTF-8"),
        ("utt2spk", "My corpus\n\nutt spk\na x\n", "line 3: a header must come first"),
        ("utt2spk", "", "no utterances"),
        ("wav.scp", "a a.wav\nb b.wav\n", "utt2spk has no line for b"),
        ("wav.scp", "a gone.wav\n", "do not exist: gone.wav"),
        ("segments", "a a 2 1\n", "later end"),
        ("segments", "a r 0 1\n", "wav.scp has no line for r"),
        ("spk2gender", "x 1\n", "m or f"),
        ("spk2gender", "X m\n", "it has 'X', and not 'x'"),
        ("text", "a,some words\n", "it has 'a,some', and not 'a'"),
        ("utt2spk", "a x\n".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_validation_names_the_fault(name, text, message):
    write("a.wav", "")
    write("data/wav.scp", "a a.wav\n")
    write("data/utt2spk", "a x\n")
    sv("validate-data data")
    write(f"data/{name}", text)
    assert message in refusal("validate-data data")


def test_split_and_combine_are_inverse(data):
    sv(f"split-data {data} 5 parts")
    parts = [set(tables(f"parts/{n}")["utt2spk"].values()) for n in range(1, 6)]
    assert sorted(map(len, parts)) == [2, 2, 2, 3, 3]
    sv("combine-data parts/1 parts/2 parts/3 parts/4 parts/5 whole")
    assert tables("whole") == tables(data)


def test_filter_and_combine_keep_every_table_in_step():
    write("a/wav.scp", "r r.wav\ns s.wav\n")
    write("a/segments", "u r 0 1\nv s 0 1\n")
    write("a/utt2spk", "u x\nv y\n")
    write("a/text", "u\nv some words\n")
    write("a/spk2gender", "x m\ny f\n")
    write("list", "x\n")
    sv("filter-data a kept --speakers list --exclude")
    assert tables("kept") == {
        "wav.scp": {"s": "s.wav"},
        "segments": {"v": "s 0 1"},
        "utt2spk": {"v": "y"},
        "text": {"v": "some words"},
        "spk2gender": {"y": "f"},
    }
    write("b/wav.scp", "w w.wav\n")
    write("b/utt2spk", "w z\n")
    sv("combine-data kept b both")
    assert tables("both")["segments"] == {"v": "s 0 1", "w": "w 0 -1"}
    write("b/wav.scp", "v other.wav\n")
    write("b/utt2spk", "v z\n")
    assert "disagree" in refusal("combine-data kept b both")


def test_held_out_speakers_and_their_trials(data):
    sv(f"hold-out {data} rest held share=0.25")
    rest, held = (set(tables(name)["utt2spk"].values()) for name in ("rest", "held"))
    assert (len(rest), len(held), rest & held) == (9, 3, set())
    sv("make-trials held trials")
    trials = read_trials(Path("trials"))
    assert (trials["target"].sum(), len(trials)) == (3 * 12, 3 * 12 + 3 * 36)
    for enrol, test, target in trials.rows():
        assert target == (enrol.split("/")[0] == test.split("/")[0])
        assert Path(enrol).parent != Path(test).parent


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=20), st.integers(1, 200))
def test_pairs_are_drawn_from_exactly_the_allowed_ones(labels, count):
    groups, apart = np.array(labels).T
    allowed = {(i, j) for j in range(len(labels)) for i in range(j) if groups[i] == groups[j] and apart[i] != apart[j]}
    drawn = [tuple(sorted(pair)) for pair in draw_pairs(groups, apart, count, np.random.default_rng(0))]
    assert len(set(drawn)) == len(drawn) == min(count, len(allowed))
    assert set(drawn) <= allowed


def test_training_audio_drops_and_lists_bad_files(corpus):
    shutil.copytree(corpus / "speech", "audio")
    write("audio/voice000/broken.wav", "junk")
    write_audio("audio/voice000/silent.wav", np.zeros(16000))
    write_audio("audio/voice000/short.wav", np.sin(np.arange(500)))
    sv("make-data audio data")
    sv("pack-audio data packed")
    reasons = read_table(Path("packed/dropped"))
    assert [reasons[f"voice000/{name}.wav"][:6] for name in ("broken", "silent", "short")] == [
        "cannot",
        "silent",
        "shorte",
    ]
    assert len(tables("packed")["utt2spk"]) == 72
    assert "max_dropped" in refusal("pack-audio data strict max_dropped=0.01")
    assert "voice000/broken.wav" in refusal("make-features data features kind=mfcc")
    assert not Path("features").exists()


def test_an_output_folder_keeps_the_users_files_and_loses_stale_ones(data):
    write("out/notes.txt", "mine")
    sv(f"make-features {data} out kind=mfcc vad=mark")
    sv(f"make-features {data} out kind=fbank")
    assert Path("out/notes.txt").read_text() == "mine"
    assert not list(Path("out").glob("vad*"))
    assert "overwritten" in refusal("make-features out out kind=fbank")


def test_a_data_dir_never_inherits_old_segments(corpus):
    write("cut/wav.scp", "r r.wav\n")
    write("cut/segments", "u r 0 1\n")
    write("cut/utt2spk", "u x\n")
    sv("filter-data cut data")
    sv(f"make-data {corpus}/speech data")
    assert "segments" not in tables("data")
    assert "segments would apply" in refusal(f"make-data {corpus}/speech cut")
    assert tables("cut")["wav.scp"] == {"r": "r.wav"}


def test_a_failure_is_not_remembered(corpus, monkeypatch):
    write("data/wav.scp", "u cat $AUDIO |\n")
    write("data/utt2spk", "u x\n")
    assert "not usable" in refusal("make-features data out kind=mfcc allow_commands=true")
    monkeypatch.setenv("AUDIO", f"{corpus}/speech/voice000/0/0.wav")
    sv("make-features data out kind=mfcc allow_commands=true")
    assert list(load("out/feats.scp")) == ["u"]


def test_a_backup_keeps_its_own_features(data):
    sv(f"make-features {data} out kind=mfcc")
    before = Frames(Path("out")).all("voice000/0/0.wav")
    shutil.copytree("out", "backup")
    sv(f"make-features {data} out kind=mfcc window_type=hamming")
    np.testing.assert_array_equal(Frames(Path("backup")).all("voice000/0/0.wav"), before)


def test_embeddings_are_found_after_a_move(rng):
    vectors = rng.standard_normal((3, 4), np.float32)
    Path("here").mkdir()
    write_embeddings(Path("here"), "abc", vectors)
    np.testing.assert_array_equal(read_embeddings(Path("here").rename("there")).vectors, vectors)


def test_vectors_of_mixed_types_in_an_untidy_scp():
    kaldiio.save_ark("a.ark", {"a": np.ones(3, np.float32), "b": np.arange(3.0)}, scp="a.scp")
    write("a.scp", Path("a.scp").read_text().replace(" ", "\t").replace("\n", "\r\n\r\n"))
    assert read_embeddings(Path("a.scp")).vectors.tolist() == [[1, 1, 1], [0, 1, 2]]


@pytest.mark.parametrize("name", ["embeddings.scp", "embeddings.ark"])
def test_damaged_embeddings_are_refused(name):
    write_embeddings(Path(), "ab", np.array([[1, 2], [np.nan, 1]], np.float32))
    with pytest.raises(UserError, match=r"NaN.* of b"):
        read_embeddings(Path(name))
    write("embeddings.ark", Path("embeddings.ark").read_bytes()[:-4])
    with pytest.raises(UserError, match="cut short"):
        read_embeddings(Path(name))


def test_nothing_in_an_scp_or_ark_is_run():
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    write("pickle.ark", b"a PKL" + pickle.dumps(Touch()))
    write("command.scp", "a touch ran |\n")
    write("trials", "a a\n")
    for name in ("pickle.ark", "command.scp"):
        refusal(f"score trials {name} {name} out")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "top",
    ["utt spk", "Utterance ID\tSpeaker ID", "<utterance-id> <speaker-id>", "#utt_id spk_id", "# mine", "\n# a b c\n,,"],
)
def test_a_header_or_comment_is_no_speaker(top):
    write("data/utt2spk", f"{top}\nspeaker/audio.wav speaker\n#6 007\n")
    assert tables("data")["utt2spk"] == {"speaker/audio.wav": "speaker", "#6": "007"}


@pytest.mark.parametrize("text", ["speaker\nx\n", "x,m\n", '"x";"m"\r\n;\r\n', "x, m\n", "Unwanted\nx,m\nz ,f\n"])
def test_a_list_from_a_spreadsheet_still_excludes(text):
    write("data/utt2spk", "a x\nb y\n")
    sv(f"filter-data data kept --exclude --speakers {write('list.CSV', text)}")
    assert tables("kept")["utt2spk"] == {"b": "y"}


def test_other_lists_keep_the_commas_in_their_ids():
    write("data/utt2spk", "a Lee\nb Lee,Ann\n")
    sv(f"filter-data data kept --speakers {write('list', 'Lee,Ann')}")
    assert tables("kept")["utt2spk"] == {"b": "Lee,Ann"}


def test_genders_as_people_type_them():
    for speaker in ("Ann Lee", "Ann May", "Jose\u0301"):
        write(f"audio/{speaker}/a.wav", "")
    write("audio/.DS_Store", b"\0")
    write("audio/spk2gender", "speaker sex\nAnn Lee\tF\nAnn May Female\nJos\xe9 male\n")
    sv("make-data audio data")
    assert tables("data")["spk2gender"] == {"Ann%20Lee": "f", "Ann%20May": "f", "Jose\u0301": "m"}
    write("audio/spk2gender", "ann lee f\n")
    assert "not spelled exactly like 'ann%20lee'" in refusal("make-data audio data")


@pytest.mark.parametrize(("ours", "typed"), [("007", "7"), ("e\u0301", "\xe9"), ("a/b.WAV", "a\\b.wav")])
def test_a_near_miss_is_explained(ours, typed):
    write_embeddings(Path(), [ours], np.ones((1, 2), np.float32))
    write("trials", f"{typed} {typed}\n")
    assert f"{typed!a} is not spelled exactly like {ours!a}" in refusal("score trials . . scores")


def test_one_speaker_spelled_two_ways_is_not_two():
    for folder, speaker in (("train", "Jose\u0301"), ("test", "Jos\xe9")):
        write(f"{folder}/utt2spk", f"a {speaker}\n")
    assert "both the training and the evaluation set" in refusal("check-data train test summary")
    write("train/utt2spk", "a Jose\u0301\nb Jos\xe9\n")
    assert "one speaker in two ways" in refusal("validate-data train")


def test_a_lexicon_as_people_save_it():
    text = "\ufeffWord\tPhones\r\n# mine\r\n\r\nA\t0,5\tAH\r\nA(2) 0.5 EY\r\n"
    assert read_lexicon(write("lexicon", text)) == {"A": [["AH"], ["EY"]]}


def test_an_scp_with_tabs_and_a_space_in_its_path():
    Path("my dir").mkdir()
    write_embeddings(Path("my dir"), "a", np.ones((1, 2), np.float32))
    scp = Path("my dir/embeddings.scp")
    assert read_embeddings(write(scp, scp.read_text().replace(" ", "\t", 1))).ids.to_list() == ["a"]


def test_text_archives_lose_no_entry():
    assert read_embeddings(write("a.txt", "\ufeffa\t[ 1 2 ]\r\n\r\nb  [ 3 4 ]")).ids.to_list() == ["a", "b"]
    with pytest.raises(UserError, match="byte 2"):
        read_embeddings(write("a.txt", "a [ 1 2 ] b [ 3 4 ]\n"))


@pytest.mark.parametrize("compression", [None, 2])
def test_ranges_pick_what_kaldi_picks(kaldi, rng, compression):
    kaldiio.save_ark("a.ark", {"a": rng.standard_normal((12, 4), np.float32)}, compression_method=compression)
    ranges = ["0:9", "3:3", "5:14", ":,1:2", "2:4,0:3"]
    write("data/feats.scp", "".join(f"u{n} a.ark:2[{text}]\n" for n, text in enumerate(ranges)))
    write("data/utt2spk", "".join(f"u{n} x\n" for n in range(len(ranges))))
    sv("validate-data data")
    kaldi("copy-feats scp:data/feats.scp ark:picked.ark")
    for picked, text in zip(load("picked.ark").values(), ranges, strict=True):
        np.testing.assert_allclose(load_array(f"a.ark:2[{text}]", Path()), picked, atol=1e-5)


def test_ranges_cut_the_vad_too_and_stay_inside():
    write("data/utt2spk", "u x\n")
    for shift in (0, 1):  # The second archive must not be mistaken for the first.
        kaldiio.save_ark("a.ark", {"a": np.arange(shift, 9.0)[:, None], "b": np.arange(9.0) % 2}, scp="a.scp")
        for name, place in zip(("feats", "vad"), read_table(Path("a.scp")).values(), strict=True):
            write(f"data/{name}.scp", f"u {place}[2:5]\n")
        assert Frames(Path("data")).marked("u").speech.tolist() == [[3 + shift], [5 + shift]]
    for text in ("0:11", "8:9", "3:2", "0:1,0:1", "0:1,0:0,0:0", "1"):
        with pytest.raises(UserError, match="expected ranges"):
            load_array(f"a.ark:2[{text}]", Path())


def test_a_negative_number_of_frames_is_refused():
    write("a.ark", b"\0B\4\xff\xff\xff\xff")
    with pytest.raises(UserError, match="cut short"):
        FrameTable(write("a.scp", "u a.ark:0\n"), "").posteriors("u", 3)


def test_a_line_may_reach_the_limit_and_no_more():
    line = "a " + "b" * (MAX_LINE_BYTES - 2)
    assert list(read_table(write("table", f"c d\n{line}\ne f\n"))) == ["c", "a", "e"]
    with pytest.raises(UserError, match="longer than 16 MB"):
        read_table(write("table", f"c d\n{line}b\ne f\n"))


def test_the_voices_index_from_a_mac_or_with_an_open_quote():
    name = "Lab41-SRI-VOiCES-rm2-babb-sp0123-ch004567-sg0008-mc05-stu-far-dg090.wav"
    write(f"kit/distant-16k/speech/{name}", "")
    write("kit/references/._train_index.csv", b"\0\5\x16\7")
    write("kit/references/train_index.csv", f",,\nfilename,gender,transcript\n{name},Female,so\n")
    sv("local/voices kit data")
    assert tables("data")["spk2gender"] == {"sp0123": "f"}
    write("kit/references/train_index.csv", f'filename,gender,transcript\n{name},F,"so\n{name},F,we go\n')
    assert "quotation mark" in refusal("local/voices kit data")


def test_gzipped_trials_have_a_limit(monkeypatch):
    monkeypatch.setattr(multisv, "MAX_UNPACKED_BYTES", 99)
    with pytest.raises(UserError, match="unpacks to more than"):
        multisv.read_listed(write("trials.GZ", gzip.compress(b"a b tgt\n" * 13)), Path())
