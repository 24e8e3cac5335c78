"""NIST SRE 2004 to 2010, Switchboard and Fisher, as 8 kHz two-channel mu-law SPHERE.

Each utterance is one side of a call. speech/train is shared out among the eight training corpora, and its
transcribed part also makes Fisher. The trials of speech/eval are extended condition 5. The other conditions
pair telephone sides with reverberated "microphone" copies; they test the recipe, and have no vocal effort.
"""

import shutil
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from scipy.signal import butter, sosfilt

from benchmarks.replicas.writing import read, write_lines
from sv.files.datadir import DataDir
from sv.files.tables import read_table
from sv.files.trials import read_trials
from sv.methods.augment import reverberate
from sv.methods.rooms import simulate_response
from sv.stages.data import scan_speakers
from sv.stages.trials import TrialSettings, make_trials

NOTE = "Replica: other speech, cut to the telephone band and laid out as SRE10. These are not figures for SRE10."
RATE = 8000
YEARS = ("sre2004", "sre2005", "sre2006", "sre2008")
RELEASES = ("phase2", "phase3", "cellular1", "cellular2")
KINDS = {1: "mm", 2: "mm", 3: "mt", 4: "mm", 6: "tt", 7: "tm", 8: "tt", 9: "tm"}  # enrolment and test
TURNS = 2  # in each side of a Fisher call
MICROPHONE_FILES = 4  # of each speaker


class Speech:
    def __init__(self, folder: Path, first_pin: int) -> None:
        self.data = scan_speakers(folder)
        self.pins = {speaker: pin for pin, speaker in enumerate(sorted(self.data.spk2utt), first_pin)}
        self.telephone = cache(self._telephone)

    def pin(self, key: str) -> int:
        return self.pins[self.data.utt2spk[key]]

    def gender(self, key: str) -> str:
        """The tables must have one, so an unknown gender is made up."""
        return self.data.tables.get("spk2gender", {}).get(self.data.utt2spk[key], "mf"[self.pin(key) % 2])

    def calls(self, keys: Sequence[str]) -> list[tuple[str, ...]]:
        """Pairs of about equal length, so that little padding is needed."""
        ordered = sorted(keys, key=lambda key: len(self.telephone(key)))
        return list(zip_longest(ordered[::2], ordered[1::2], fillvalue=ordered[-1]))

    def _telephone(self, key: str) -> np.ndarray:
        band = butter(4, (200, 3600), "bandpass", fs=RATE, output="sos")
        return sosfilt(band, read(self.data.tables["wav.scp"][key], RATE)).astype(np.float32)


def build(source: Path, out: Path) -> dict[str, Any]:
    """Returns the recipe's settings for the replica."""
    train, test = Speech(source / "speech/train", 1000), Speech(source / "speech/eval", 100000)
    groups = [train.data.spk2utt[speaker] for speaker in train.pins]
    shares = [[key for ids in groups[index::8] for key in ids] for index in range(8)]
    listing = [line for year, keys in zip(YEARS, shares, strict=False) for line in _sre(train, keys, year, out / year)]
    write_lines(out / "speaker_list", listing)
    for release, keys in zip(RELEASES, shares[4:], strict=True):
        _switchboard(train, keys, release, out / release)
    _fisher(train, read_table(source / "speech/train/text"), out / "fisher")
    _sre10(test, source / "speech/eval/trials", out / "sre10/eval")
    shutil.copyfile(source / "speech/train/lexicon.txt", out / "lexicon.txt")
    corpus = {
        **{name: str(out / name) for name in ("sre10", "speaker_list", "fisher")},
        "sre": {year: str(out / year) for year in YEARS},
        "switchboard": {release: str(out / release) for release in RELEASES},
        "lexicon": str(out / "lexicon.txt"),
    }
    return {"corpus": corpus, "sounds": {"noise": str(source / "noise/train")}, "note": NOTE}


def _write_call(path: Path, sides: Sequence[np.ndarray]) -> None:
    """The shorter side goes on with faint line noise."""
    call = np.random.default_rng(0).normal(0, 3e-4, (max(map(len, sides)), len(sides)))
    for channel, side in enumerate(sides):
        call[: len(side), channel] = side
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, call.clip(-0.99, 0.99), RATE, "ULAW", format="NIST")


def _stem(prefix: str, number: int) -> str:
    return prefix + f"{number:05}".translate(str.maketrans("0123456789", "abcdefghij"))


def _sre(speech: Speech, keys: Sequence[str], year: str, root: Path) -> list[str]:
    lines = []
    for number, call in enumerate(speech.calls(keys)):
        _write_call(root / f"data/{_stem('j', number)}.sph", list(map(speech.telephone, call)))
        sides = zip(dict.fromkeys(call), "AB", strict=False)
        lines += [f"{speech.pin(key)} {speech.gender(key)} {year} {_stem('j', number)} {side}" for key, side in sides]
    return lines


def _switchboard(speech: Speech, keys: Sequence[str], release: str, root: Path) -> None:
    first = {"phase2": 20000, "phase3": 30000, "cellular1": 41000, "cellular2": 50000}[release]
    rows, names = [], []
    for number, call in enumerate(speech.calls(keys), first):
        _write_call(root / f"DISC1/data/sw_{number}.sph", list(map(speech.telephone, call)))
        leading = {"phase2": f"{number},970101", "phase3": f"{number},970101,1200"}.get(release, number)
        rows.append(
            ",".join(map(str, [leading, *map(speech.pin, call), *(speech.gender(key).upper() for key in call)]))
        )
        names += [f"sw_{number},A", f"sw_{number},B"]
    tables = {
        "phase2": "DISC1/doc/callstat.tbl",
        "phase3": "DISC1/docs/callstat.tbl",
        "cellular1": "doc/swb_callstats.tbl",
    }
    write_lines(root / tables.get(release, "docs/swb_callstats.tbl"), rows)
    if release == "phase2":
        write_lines(root / "DISC1/doc/callinfo.tbl", names)


def _fisher(speech: Speech, texts: dict[str, str], root: Path) -> None:
    spoken = speech.data.subset(texts.keys() & speech.data.utt2spk.keys()).spk2utt.values()
    sides = [ids[start : start + TURNS] for ids in spoken for start in range(0, len(ids), TURNS)]
    rows = ["CALL_ID,DATE_TIME,TOPICID,SIG_GRADE,CNV_GRADE,APIN,ASX.DL,APHNUM,APHSET,APHTYP,BPIN,BSX.DL,BPHNUM"]
    for number, call in enumerate(zip(sides[::2], sides[1::2], strict=False), 1):
        stem, lines = f"fe_03_{number:05}", []
        audio = [np.concatenate(list(map(speech.telephone, keys))) for keys in call]
        _write_call(root / f"fe_03_p1_sph1/audio/{number // 100:03}/{stem}.sph", audio)
        for side, keys in zip("AB", call, strict=True):
            times = np.cumsum([0, *(len(speech.telephone(key)) for key in keys)]) / RATE
            lines += [f"{times[n]:.2f} {times[n + 1]:.2f} {side}: {texts[key].lower()}\n" for n, key in enumerate(keys)]
        write_lines(root / f"fe_03_p1_tran/data/trans/{number // 100:03}/{stem}.txt", [f"# {stem}.sph", "", *lines])
        a, b = (f"{speech.pin(keys[0])},{speech.gender(keys[0])}.a" for keys in call)
        rows.append(f"{number:05},20030101_000000,ENG01,2,2,{a},0,4,3,{b},0")
    write_lines(root / "fe_03_p1_tran/doc/fe_03_p1_calldata.tbl", rows)


def _sre10(speech: Speech, given: Path, root: Path) -> None:
    sides: dict[tuple[str, str], tuple[str, str]] = {}  # (utterance, t or m) to path and channel
    for number, call in enumerate(speech.calls(sorted(speech.data.utt2spk))):
        path = f"phonecall/tel/{_stem('t', number)}.sph"
        _write_call(root / "data" / path, list(map(speech.telephone, call)))
        sides |= {(key, "t"): (path, channel) for key, channel in zip(call, "AB", strict=True)}
    rng = np.random.default_rng(0)
    few: DataDir = speech.data.subset(
        [key for ids in speech.data.spk2utt.values() for key in ids[:: max(1, len(ids) // MICROPHONE_FILES)]]
    )
    for number, (key, source) in enumerate(sorted(few.tables["wav.scp"].items())):
        sides[key, "m"] = f"interview/3min/{_stem('i', number)}.sph", "A"
        _write_call(root / "data" / sides[key, "m"][0], [reverberate(read(source, RATE), simulate_response(RATE, rng))])

    lists = {5: read_trials(given) if given.exists() else make_trials(speech.data, TrialSettings())}
    lists |= {number: make_trials(few, TrialSettings(targets=200, nontargets=2000, seed=number)) for number in KINDS}
    flags: dict[tuple, set[int]] = {}
    for number, trials in lists.items():
        first, second = tuple(KINDS.get(number, "tt"))
        for enrol, test, target in trials.rows():
            flags.setdefault(((enrol, first), (test, second), target), set()).add(number)
    models = {side: number for number, side in enumerate(sorted({enrol for enrol, _, _ in flags}), 10001)}
    for protocol, kept in (("coreext", models), ("core", {side: n for side, n in models.items() if n % 3})):
        enrolments = (f"{model} {speech.gender(side[0])} {':'.join(sides[side])}" for side, model in kept.items())
        write_lines(root / f"train/{protocol}.trn", enrolments)
        write_lines(root / f"keys/{protocol}.modelkey.csv", (f"{n},{speech.pin(side[0])}" for side, n in kept.items()))
        key_rows = [
            f"{kept[enrol]},{Path(sides[test][0]).stem},{sides[test][1].lower()},{'non' * (not target)}target,Y,"
            + ",".join("NY"[number in numbers] for number in range(1, 10))
            for (enrol, test, target), numbers in flags.items()
            if enrol in kept
        ]
        write_lines(root / f"keys/{protocol}-{protocol}.trialkey.csv", key_rows)
