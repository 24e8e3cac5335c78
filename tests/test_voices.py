"""The voices recipe and its corpus scripts, on a tiny replica of synthetic speech."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sv.files.datadir import DataDir
from tests.helpers import recipe, refusal, sv, write
from tests.tiny_recipes import voices_replica, voices_words

NAME = "Lab41-SRI-VOiCES-rm2-babb-sp0123-ch004567-sg0008-mc05-stu-far-dg090"
SYSTEMS = [
    "gplda",
    "gb",
    "dplda",
    "nplda-bce",
    "nplda-softdcf",
    "single-channel",
    "delay-sum",
    "gev-bce",
    "gev-mse",
    "uai",
]


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    return voices_replica(tmp_path_factory.mktemp("replica")).parent


def test_the_recipe_gives_every_row_and_table(replica):
    recipe("voices", voices_words(replica / "replica.yaml"))
    work = Path("exp/voices")
    results = json.loads((work / "results.json").read_text())
    main = {row["system"]: row for row in results if row["trials"] == results[0]["trials"] == "multisv-eval"}
    assert (
        main.keys() >= {*SYSTEMS, "both"} and len({(row["targets"], row["nontargets"]) for row in main.values()}) == 1
    )
    sets = [row["trials"] for row in results if row["system"] == "nplda-softdcf"]
    assert sets == ["multisv-eval", "multisv-dev", "challenge-eval", "challenge-dev", "sitw-eval-core-core"]
    microphones = main["single-channel"]["microphones"]
    assert len(microphones) == 6 and "Replica" in results[0]["note"]
    assert main["single-channel"]["eer"] == pytest.approx(np.mean([row["eer"] for row in microphones.values()]))
    assert list(main["uai"]["probes"]) == ["room", "mic", "noise", "gender", "spk"]
    for title in ("probes:", "back-ends:", "beamformers:", "microphones,"):
        assert title in (work / "tables.txt").read_text() and title in (work / "report.html").read_text()

    # Nothing that trains has met an evaluation speaker or room, and poor microphones come from development trials.
    recorded, tested = (DataDir.read(work / "data" / name).tables for name in ("recorded", "multisv-eval"))
    for table in ("utt2spk", "utt2room"):
        assert not set(recorded[table].values()) & set(tested[table].values())
    assert "--rooms rm1,rm2" in (work / "log/data/release.log").read_text()
    assert "--poor" in (work / "log/metrics/single-channel/multisv-dev.json.log").read_text()
    assert "--without" in (work / "log/audio/multisv-eval.beamformed.delay-sum-pruned.log").read_text()


def test_settings_that_cannot_work_are_refused_at_once():
    assert "did you mean gev-bce" in refusal(lambda: recipe("voices", ["systems.gev-bce.beamformer=gev-bec"]))
    assert "besides the main ones" in refusal(lambda: recipe("voices", ["study.trials=multisv-eval"]))
    assert "loss=mse" in refusal(lambda: recipe("voices", ["masks.bce.recorded=true"]))


def test_the_release_is_grouped_into_arrays():
    for name in (NAME, NAME.replace("mc05-stu-far", "MC01-stu-clo"), NAME.replace("rm2", "rm1").replace("-sg", "-seg")):
        write(f"kit/distant-16k/speech/train/{name}.wav", "")
    source = write("kit/source-16k/train/sp0123/Lab41-SRI-VOiCES-src-sp0123-ch004567-sg0008.wav", "")
    write(
        "kit/references/train_index.csv",
        f'\ufeff Gender;transcript;filename\r\n\r\nF;"so; we go";x/{NAME}.wav\r\n;;\r\n',
    )
    sv("local/voices kit data")
    tables = DataDir.read(Path("data")).tables
    assert [tables[f"utt2{name}"][NAME] for name in ("spk", "room", "noise", "mic")] == [
        "sp0123",
        "rm2",
        "babb",
        "mc05",
    ]
    assert (
        len(set(tables["utt2array"].values())) == 2
        and list(tables["utt2source"].values()) == [str(source.absolute())] * 3
    )
    assert tables["spk2gender"] == {"sp0123": "f"} and tables["text"] == {NAME: "so; we go"}
    sv("local/voices kit data --rooms RM2")
    assert list(DataDir.read(Path("data")).tables["utt2room"].values()) == ["rm2"] * 2
    assert "no speech in the room rm3" in refusal("local/voices kit data --rooms rm2,rm3")
    write("kit/references/train_index.csv", f"filename,gender\n{NAME}.wav,x\n")
    assert "line 2: expected M or F" in refusal("local/voices kit data")


def test_the_challenges_anonymous_files_get_their_speakers_and_a_missing_one_is_named(replica):
    shutil.copytree(replica / "VOiCES_competition", "root")
    sv("local/voices2019 root eval data")
    speakers = DataDir.read(Path("data")).utt2spk
    rows = [line.split() for line in Path("data/trials").read_text().splitlines()]
    assert len(rows) == len(next(Path("root").rglob("*SID.trial-keys.lst")).read_text().splitlines())
    assert all((speakers[a] == speakers[b]) == (label == "target") for a, b, label in rows)
    next(Path("root").rglob("*_0012.wav")).unlink()
    assert "no audio for VOiCES_2019_Challenge_SID_eval_0012" in refusal("local/voices2019 root eval data")


def test_multisv_lists_name_what_they_lack():
    write(f"release/{NAME}.wav", "")
    write("trials.gz", gzip.compress(b"enroll0 test0_v1 tgt\n"))
    write("scp", "\ufeffenroll0=one\r\n\r\ntest0_v1 = two\r\n")
    write("map", f"one=VOiCES_rebuilt\\{NAME}.WAV\ntwo=a/{NAME}\tb/{NAME.replace('mc05', 'mc07')}\n")
    command = "local/multisv release trials.gz scp map scp map data"
    assert "no audio for b/Lab41" in refusal(command)
    write(f"release/{NAME.replace('mc05', 'mc07')}.wav", "")
    sv(command)
    assert (
        Path("data/utt2array").read_text() == "enroll0-mc05 enroll0\ntest0_v1-mc05 test0_v1\ntest0_v1-mc07 test0_v1\n"
    )
    write(f"release/{NAME.replace('babb', 'none')}.wav", "")
    write("map", f"one={NAME}\ntwo={NAME} {NAME.replace('babb', 'none')}\n")
    assert "the line for two has one microphone twice" in refusal(command)
    write("trials.gz", gzip.compress(b"enroll0 test1 tgt\n"))
    assert "scp has no line for test1" in refusal(command)
    write("trials.gz", "plain")
    assert "trials.gz: Not a gzipped file" in refusal(command)
