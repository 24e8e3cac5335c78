"""Trial and score lists."""

import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sv.errors import UserError
from sv.files import columns
from sv.files.tables import read_table
from sv.files.trials import read_labelled_trials, read_scored_trials, read_scores, read_trials
from tests.helpers import refusal, sv, write


@pytest.mark.parametrize(
    "text",
    [
        "1 a 007\n0 a c\n",
        "a 007 1\na c 0",
        "a 007 target\na c nontarget\n",
        "a,007,TRUE,,\na,c,FALSE,,\n",
        "a 007 TGT\na c Imp\n",
        "\ufeff1 a 007\r\n0 a c\r\n",
        "1\ta\t007\n\n  0   a c  \n\n",
        "1 a 007\n0 a\tc\n",
        "1 a 007\n0 a c\t\n",
        "# a comment\n1 a 007\n0 a c\n",
        "1 a 007\n## the rest\n0 a c\n",
        "label enrol test\n1 a 007\n0 a c\n",
        "modelid,segmentid,targettype\na,007,target\n,,\na,c,non-target\n",
        '"a";"007";"target"\n"a";"c";"nontarget"\n',
    ],
)
def test_forms_of_one_trial_list(text):
    assert read_trials(write("trials", text)).rows() == [("a", "007", True), ("a", "c", False)]


@pytest.mark.parametrize(
    "text", ["0.5 1 2\n-1e1 1 3\n", "1 2 0.5\n1 3 -10\n", "enrol\ttest\tscore\n1\t2\t.5\n1\t3\t-10.0\n"]
)
def test_forms_of_one_score_list(text):
    assert read_scores(write("scores", text)).rows() == [("1", "2", 0.5), ("1", "3", -10)]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read_trials, "1 a b\n\n1 a\n0 a c\n", "line 3"),
        (read_trials, "1 a b\n2 a c\n", "line 2"),
        (read_trials, "a b traget\na c target\n", "line 1"),
        (read_trials, "My trials for the paper\n1 a b\n", "line 1"),
        (read_trials, "1 5 0\n0 5 1\n", "unclear"),
        (read_trials, "\n", "empty"),
        (read_scores, "a,b,1\na,c,2\nTotal,,3\n", "line 3"),
        (read_labelled_trials, "1 a b\n0 b a\n1 a c\n0 a c\n", "a c is both a target and a non-target"),
        (read_scores, "test enrol score\na b 1.5\n", "puts test before enrol"),
        (read_scores, "a b 1.0\na c nan\n", "line 2"),
        (read_scores, "a b nan\na c 1.0\n", "line 1"),
        (read_scores, "a b 0,5\n", "line 1"),
        (read_scores, "11 12 0.5\n11 13 nan\n", "line 2"),
    ],
)
def test_faults_are_named(reader, text, message):
    with pytest.raises(UserError, match=message):
        reader(write("list", text))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.text('01a. ,;"#\t\r\n\ufeff', max_size=30))
def test_any_text_gives_whole_rows_or_a_message(text):
    for reader in (read_trials, read_scores):
        with contextlib.suppress(UserError):
            rows = reader(write("list", text)).rows()
            assert rows and all(row[0] and row[1] and None not in row for row in rows)


def test_ids_are_not_taken_for_comments_or_headings():
    assert len(read_trials(write("trials", "#6/a b target\n\n#6/a c nontarget\n"))) == 2
    assert len(read_trials(write("trials", "enroll test1\nenroll test2\n"))) == 2


def test_marks_in_ids_keep_to_the_fast_paths(monkeypatch):
    for mark in ("#", "##", ","):
        assert read_table(write("table", f"a x\n{mark} ,\nb y\n")) == {"a": "x", "b": "y"}
    monkeypatch.delattr("sv.files.tables.numbered_rows")
    monkeypatch.delattr(columns, "_parse_any")
    assert read_table(write("table", "#6 take#1.wav\nC# #\n")) == {"#6": "take#1.wav", "C#": "#"}
    assert read_trials(write("trials", "#6 C# target\n")).rows() == [("#6", "C#", True)]


def test_scores_are_matched_by_ids_and_none_may_be_missing():
    trials = write("trials", "1 a b\n0 a c\n1 a b\n")
    assert read_scored_trials(trials, write("s", "x y 9\na c 2\na b 1\na b 1\n"))["score"].to_list() == [1, 2, 1]
    assert "the first is a c" in refusal(f"evaluate trials {write('s', 'a b 1')}")
    with pytest.raises(UserError, match="different scores"):
        read_scored_trials(trials, write("s", "a c 2\na b 1\na b 3\n"))


def test_a_real_system_gets_kaldis_figures(shared, capsys):
    sv(f"evaluate {shared}/formats/scores/veri_test.txt {shared}/formats/scores/veri_test.scores --json --det det.png")
    result = json.loads(capsys.readouterr().out)
    assert result["eer"] == pytest.approx(1.564, abs=5e-4)
    assert result["min_dcf"] == pytest.approx({"0.05": 0.1043, "0.01": 0.1660, "0.001": 0.2914}, abs=5e-5)
    assert Path("det.png").read_bytes().startswith(b"\x89PNG")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([" ", "\t", "  ", ","]), min_size=2, max_size=30), st.integers(20, 200), st.randoms())
def test_blocks_and_order_change_nothing(monkeypatch, gaps, block, random):
    monkeypatch.setattr(columns, "BLOCK_BYTES", block)
    gaps = [","] * len(gaps) if gaps[0] == "," else [gap.replace(",", " ") for gap in gaps]
    rows = [(f"a{n % 3}", f"b{n}", n % 2 == 0, n / 4) for n in range(len(gaps))]
    lines = [gap.join([str(int(label)), a, b]) + "\r\n" for gap, (a, b, label, _) in zip(gaps, rows, strict=True)]
    scores = write("scores", "".join(f"{a} {b} {score}\n" for a, b, _, score in random.sample(rows, len(rows))))
    assert read_scored_trials(write("trials", "".join(lines)), scores).rows() == rows
    with pytest.raises(UserError, match=f"line {len(rows) + 2}:"):
        read_trials(write("trials", "".join(lines) + "\n" + gaps[0].join("7ab")))
