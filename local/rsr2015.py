#!/usr/bin/env python3
import logging
import re
from pathlib import Path

import numpy as np
import polars as pl

from sv.errors import UserError, some
from sv.files.audio import find_by_stem
from sv.files.datadir import DataDir
from sv.files.tables import read_lines, read_text
from sv.runner.step import Input, OutputDir, run
from sv.stages.prompted import SETS, TRIAL_COLUMNS, add_replays, with_wrong_prompts, write_lists
from sv.stages.words import read_prompts

RESULT_VERSION = 1

RECORDING = r"[mf]\d{3}_\d\d_\d{3}"  # speaker, session and phrase
LAST_BACKGROUND = {"m": 50, "f": 47}
PHRASES = {1: range(1, 31), 2: range(31, 61), 3: range(61, 74)}
ENROLMENT_SESSIONS = "01", "04", "07"
# Part III's prompts depend only on the session (rows) and the phrase (061 to 073).
PROMPTS = [
    "1740938256 3708695142 8159067423 48073 19652 93601 27485 72905 63148 86239 54071 06492 58731",
    "6084759132 8236019574 5410372896 68250 97314 58290 63417 41570 38692 54132 67908 42081 93756",
    "6712854093 9358702461 6284503971 79032 81546 01354 26789 59840 67231 73860 49125 07549 12638",
    "2803654197 4706319582 1302748695 65793 01482 67219 85430 97824 05613 47912 80356 16507 83294",
    "4931820567 4109536782 9018637452 71432 58096 92354 07681 23198 05467 60529 74138 21789 05634",
    "7034891625 1490278536 1943260875 10653 72948 56819 40723 57421 93068 49350 86127 42870 56391",
    "0189475623 9540271863 1098526374 38456 29701 14237 59086 78946 01253 08726 94513 62901 83754",
    "7298016435 1498350267 6013972548 18369 42705 68325 07194 72654 19830 83426 91507 86154 90273",
    "4805127693 0619534827 6847129305 68972 45031 86913 24705 42176 03895 75042 13869 90834 21756",
]

Models = dict[str, list[str]]


def main(root: Input, name: str, data_dir: OutputDir, *, part: int = 3) -> None:
    """Make the background, dev or eval set of one part of RSR2015. ROOT holds sph/ and key/.

    Beside it go `enrolments`, `trials`, and trials-impostor-correct, -target-wrong and -impostor-wrong, each also
    with -male and -female. The text of parts 1 and 2 is the phrase's number. In part 3, a test that is set against
    a wrong prompt becomes the utterance TEST@PROMPT.
    """
    if name not in SETS or part not in PHRASES:
        raise UserError(f"the set must be one of {', '.join(SETS)}, and --part 1, 2 or 3")
    if not (root / "sph").is_dir():
        raise UserError(f"{root} has no folder sph; it should hold sph/ and key/")
    files = {
        key: path
        for key, path in find_by_stem([root / "sph"]).items()
        if re.fullmatch(RECORDING, key) and 1 <= int(key[5:7]) <= len(PROMPTS) and int(key[8:]) in PHRASES[part]
    }
    if name == "background":
        keys = {key for key in files if int(key[1:4]) <= LAST_BACKGROUND[key[0]]}
        models, trials = background_trials(sorted(keys), part)
    else:
        models, trials = read_keys(root / f"key/part{part}", name, part)
        keys = set(trials["test"].unique()).union(*models.values())
    if missing := sorted(keys - files.keys()):
        raise UserError(f"{root / 'sph'} has no audio of part {part} for {some(missing)}")
    if trials.is_empty():
        raise UserError(f"{root / 'sph'} has no enrolments and tests of part {part} by the {name} speakers")
    tables = {
        "wav.scp": {key: str(files[key].absolute()) for key in keys},
        "utt2spk": {key: key[:4] for key in keys},
        "spk2gender": {key[:4]: key[0] for key in keys},
        "text": {key: text(key) for key in keys},
    }
    data = DataDir(tables)
    if name != "background":
        check_flags(trials, models, tables["text"])
    if part == 3 and name != "background":
        if trials["words"].all():
            logging.getLogger("sv").info("the keys have no trials with wrong prompts, so some are drawn")
            trials = add_replays(read_prompts(data, root), trials, np.random.default_rng(0))
        data, trials = with_wrong_prompts(data, trials)
    write_lists(data, models, trials, data_dir)


def text(key: str) -> str:
    session, phrase = int(key[5:7]), int(key[8:])
    return " ".join(PROMPTS[session - 1].split()[phrase - 61]) if phrase in PHRASES[3] else key[8:]


def check_flags(trials: pl.DataFrame, models: Models, texts: dict[str, str]) -> None:
    """The order of the flags is known only from other readers, but the file names give the same facts."""
    enrolled = pl.col("enrol").replace_strict({model: keys[0] for model, keys in models.items()})
    asked = pl.col("prompt") if "prompt" in trials.columns else enrolled.replace_strict(texts)
    odd = (enrolled.str.head(4) == pl.col("test").str.head(4)) != pl.col("speaker")
    odd |= (asked == pl.col("test").replace_strict(texts)) != pl.col("words")
    if (rows := trials.filter(odd).select("enrol", "test", asked=asked)).height:
        model, test, prompt = rows.row(0)
        raise UserError(f"the key asks {model} for {prompt} and {test} says {texts[test]}, which its flags contradict")


def background_trials(keys: list[str], part: int) -> tuple[Models, pl.DataFrame]:
    """The corpus has no keys for these speakers. They get target trials of the same form as the others'."""
    models: Models = {}
    for key in keys:
        if key[5:7] in ENROLMENT_SESSIONS and int(key[8:]) <= 63:
            models.setdefault(key[:7] if part == 3 else key[:4] + key[7:], []).append(key)
    rows = [
        (model, key, True, True)
        for key in keys
        if key[5:7] not in ENROLMENT_SESSIONS and (part < 3 or int(key[8:]) > 63)
        for model in ([f"{key[:4]}_{session}" for session in ENROLMENT_SESSIONS] if part == 3 else [key[:4] + key[7:]])
        if model in models
    ]
    return models, pl.DataFrame(rows, TRIAL_COLUMNS, orient="row")


def read_keys(folder: Path, name: str, part: int) -> tuple[Models, pl.DataFrame]:
    models: Models = {}
    parts = []
    for gender in "mf":
        trn = find(folder / "trn", "3seq10" if part == 3 else "3sess-?pwd", f"{name}_{gender}.trn")
        ndx = find(folder / "ndx", "seq5" if part == 3 else "3sess-?pwd", f"{name}_{gender}.ndx")
        if bool(trn) != bool(ndx):
            raise UserError(f"{trn or ndx} has no partner in {folder / ('ndx' if trn else 'trn')}")
        if trn and ndx:
            own, trials = read_models(trn), read_index(ndx, prompted=part == 3)
            if unknown := set(trials["enrol"].unique()) - own.keys():
                raise UserError(f"{trn} does not enrol {some(sorted(unknown))}")
            models |= own
            parts.append(trials)
    if not parts:
        raise UserError(f"{folder} has no keys such as trn/*{name}_m.trn and ndx/*{name}_m.ndx")
    trials = pl.concat(parts).unique(maintain_order=True)
    if (twice := trials.filter(trials.drop("speaker", "words").is_duplicated())).height:
        raise UserError(f"{folder}: the trial {' '.join(twice.row(0)[:2])} has two different sets of flags")
    return {model: models[model] for model in trials["enrol"].unique().sort()}, trials


def find(folder: Path, protocol: str, ending: str) -> Path | None:
    """The file of that protocol or, as names differ between copies of the corpus, the only one there is."""
    found = [path for path in sorted(folder.glob("[!.]*")) if path.name.lower().endswith(ending)]
    found = [path for path in found if re.match(protocol, path.name.lower())] or found
    if len(found) > 1:
        raise UserError(
            f"{folder} has several files *{ending}, and it is unclear which to use: {some(p.name for p in found)}"
        )
    return found[0] if found else None


def read_models(path: Path) -> Models:
    models: Models = {}
    for place, (number, line) in enumerate(read_lines(path)):
        model, *files = re.findall(r'[^\s,;"]+', line.lower()) or ["#"]
        stems = [found[1] for file in files if (found := re.search(rf"({RECORDING})(\.\w+)?$", file))]
        if model.startswith("#") or (not place and not re.search(r"[mf]\d{3}", line.lower())):
            continue  # a comment or a header
        if not stems or len(stems) < len(files) or model in models:
            raise UserError(f"{path}, line {number}: expected a new model and files such as m101_01_061.sph")
        models[model] = stems
    return models


def read_index(path: Path, prompted: bool) -> pl.DataFrame:
    """The flags mark a target with the right words, with the wrong words, and then an impostor with each."""
    lines = (
        pl.Series("line", [read_text(path).lower()]).str.split("\n").explode().to_frame().with_row_index("number", 1)
    )
    lines = lines.with_columns(pl.col("line").str.replace_all(r'[\s,;"]+', " ").str.strip_chars())
    lines = lines.filter(pl.col("line").str.contains("^[^#]"))
    lines = lines.filter(pl.col("line").str.contains(r"[mf]\d{3}") | (pl.int_range(pl.len()) > 0))  # not a header
    prompt = r"(?<prompt>\d(?:-\d)*) " if prompted else ""
    pattern = (
        rf"^{prompt}(?<enrol>\S+) \S*(?<test>{RECORDING})(?:\.\w+)? (?<flags>y n n n|n y n n|n n y n|n n n y|n n n n)$"
    )
    rows = lines.select("number", pl.col("line").str.extract_groups(pattern)).unnest("line")
    if (odd := rows.filter(pl.col("flags").is_null())).height or rows.is_empty():
        expected = f"{'a prompt such as 6-8-2-5-0, ' * prompted}a model, a file, and four Y/N flags with one Y"
        raise UserError(f"{path}, line {odd['number'][0] if odd.height else 1}: expected {expected}")
    kind = pl.col("flags").str.find("y") // 2
    if unused := rows.filter(kind.is_null()).height:
        logging.getLogger("sv").warning(f"{path}: {unused} rows have no Y, and so are not trials")
    asked = [pl.col("prompt").str.replace_all("-", " ")] if prompted else []
    return rows.filter(kind.is_not_null()).select("enrol", "test", *asked, speaker=kind < 2, words=kind % 2 == 0)


if __name__ == "__main__":
    run(main)
