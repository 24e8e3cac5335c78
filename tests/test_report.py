"""The page and its plots."""

import re
from pathlib import Path

from tests.helpers import sv, write


def evaluated(name, trials, *settings):
    write(f"{name}/trials", trials)
    write(f"{name}/scores", "a b 1\na c 0\na d 2\n")
    sv(f"evaluate {name}/trials {name}/scores --save {name}.json {' '.join(settings)}")


def legends():
    lists = re.findall("<ul>.*</ul>", Path("report.html").read_text())
    return [re.findall(r'style="(.*?)"></span>(.*?)</li>', items) for items in lists]


def test_results_of_one_name_keep_their_own_curves_and_counts():
    evaluated("one", "1 a b\n0 a c\n")
    evaluated("two", "1 a b\n0 a c\n0 a d\n")
    sv("report one.json two.json results.json report.html")
    assert len(set(legends()[0])) == 2
    assert re.findall(r"<td>1</td><td>(\d)</td></tr>", Path("report.html").read_text()) == ["1", "2"]


def test_a_system_keeps_its_line_on_every_trial_set():
    for name in ("ax", "ay", "by"):
        evaluated(name, "1 a b\n0 a c\n", f"trials={name[0]}", f"system={name[1]}")
    sv("report ax.json ay.json by.json results.json report.html")
    assert legends()[0][1:] == legends()[1]


def test_names_stay_text_in_a_saved_plot():
    evaluated("one", "1 a b\n0 a c\n", "--det det.svg", "'system=_$^$'")
    assert "<!-- _$^$ -->" in Path("det.svg").read_text()
