"""VoxSRC-22's lists, CN-Celeb, and recipes that adapt or start from a stored model."""

import json
import shutil
from pathlib import Path

import pytest

from benchmarks.results import build_replica
from sv.files.datadir import DataDir
from tests.helpers import TINY_RESNET, recipe, refusal, sv, tiny, write

TUNED = ("apl", "tcl", "ocl", "tcl-dlg", "ocl-dlg")


def test_track3_gives_its_table_and_a_submission(corpus):
    for number, speaker in enumerate(sorted((corpus / "speech").iterdir())):
        shutil.copytree(
            speaker, Path("source/speech", "train" if number < 9 else "eval", f"{'ls' * (number > 3)}{number}")
        )
    shutil.copytree(corpus / "noise", "source/noise/train")
    settings = build_replica("track3", Path("source").absolute(), Path("replica").absolute())
    write("blind.txt", "00000.wav 00001.wav\n00007.wav 00000.wav\n00002.wav 00003.wav\n")
    words = ["corpus.voxsrc.test={trials: blind.txt, audio: replica/Track3_validation_data, blind: true}"]
    words += [
        "target.clusters=3",
        "calibration.copies=6",
        "calibration.condition_copies=4",
        *tiny(),
        *(f"extractors.resnet.{w}" for w in TINY_RESNET),
    ]
    words += [f"tuned.{name}.{word}" for name in TUNED for word in ("training.steps=3", "target.batch_size=8")]
    recipe("voxceleb", ["--conf", "small", "--conf", settings, *words])
    results = {row["system"]: row for row in json.loads(Path("exp/voxceleb/results.json").read_text())}
    assert {"none", "mean", *TUNED, "ocl-dlg-qmf", "plda-adapted", "plda-coral"} <= results.keys()
    assert results["none"]["min_cllr"] != results["mean"]["min_cllr"] and results["mean"]["eer"] < 40
    assert "clusters/apl" in Path("exp/voxceleb/log/models/ocl.log").read_text()
    rows = [line.split() for line in Path("exp/voxceleb/submissions/ocl-dlg-qmf/test.txt").read_text().splitlines()]
    assert [row[1:] for row in rows] == [line.split() for line in Path("blind.txt").read_text().splitlines()]
    assert {min(float(row[0]) for row in rows), max(float(row[0]) for row in rows)} == {0, 1}


def test_the_starter_scores_tunes_and_adapts_a_stored_model(corpus, resnet):
    for number, speaker in enumerate(sorted((corpus / "speech").iterdir())):
        shutil.copytree(speaker, Path(("train", "eval", "new")[number % 3], speaker.name))
    write(
        "own.yaml",
        f"""
pretrained: {{stored: {{model: {resnet}}}}}
tuned: {{adapted: {{base: tuning/joint-small, start: stored, target: {{kind: apl}}, training: {{steps: 2}}}}}}
systems:
  base: systems/none
  stored: {{base: systems/asnorm, extractor: stored}}
  adapted: {{base: systems/cosine, extractor: adapted, adapt: mean}}
fusions: {{mean: {{systems: [stored, adapted], method: average}}}}
""",
    )
    words = ["--conf", "own.yaml", "corpus.train=train", "corpus.eval=eval", *tiny()]
    assert "set target.audio" in refusal(lambda: recipe("starter", words))
    assert "audio is in both" in refusal(lambda: recipe("starter", [*words, "target.audio=eval"]))
    assert "made from itself" in refusal(lambda: recipe("starter", [*words, "tuned.adapted.start=adapted"]))
    assert "target.clusters" in refusal(lambda: recipe("starter", [*words, "systems.stored.cohort=target"]))
    recipe("starter", [*words, "target.audio=new", "utterances_per_speaker=3"])
    assert len(DataDir.read(Path("exp/starter/embeddings/stored/train")).utt2spk) == 12
    assert not Path("exp/starter/embeddings/adapted/train").exists()
    results = json.loads(Path("exp/starter/results.json").read_text())
    assert [row["system"] for row in results] == ["stored", "adapted", "mean"]
    sv(f"extract {resnet} exp/starter/data/eval direct")
    parts = "--backend exp/starter/backends/stored --cohort exp/starter/embeddings/stored/cohort"
    sv(f"score exp/starter/data/trials direct direct by-hand {parts}")
    assert Path("by-hand").read_text() == Path("exp/starter/scores/stored/eval").read_text()


def test_track1_plans_seven_systems_and_their_fusion(capsys):
    recipe("voxceleb", ["--conf", "track1", "--dry-run"])
    commands = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    assert [commands.count(name) for name in ("train-extractor", "fine-tune", "train-calibration")] == [7, 7, 8]


def test_a_voxsrc_list_finds_its_audio_and_speakers():
    for name in ("vox1/wav/id10001/a/00001.wav", "vox1/wav/id10002/a/00001.wav", "zip/VoxSRC2022_dev/x.wav"):
        write(name, "")
    write("zip/VoxSRC2022_dev/y.flac", "")
    write("list", "1 id10001/a/00001.wav VoxSRC2022_dev/x.wav\r\n0 id10002/a/00001.wav VoxSRC2022_dev/y.wav\r\n")
    sv("local/voxsrc22 list vox1 zip data")
    data = DataDir.read(Path("data"))
    assert list(data.utt2spk.values()) == ["id10001", "unknown1", "id10001", "id10002"]
    assert data.tables["wav.scp"]["id10002/a/00001.wav"].endswith("vox1/wav/id10002/a/00001.wav")
    sv(f"local/voxsrc22 {write('absolute', f'{Path.cwd()}/zip/VoxSRC2022_dev/x.wav y.wav')} zip found")
    assert len(DataDir.read(Path("found")).utt2spk) == 2
    assert "not under vox1: VoxSRC2022_dev/x.wav" in refusal("local/voxsrc22 list vox1 data")
    assert "could be" in refusal(f"local/voxsrc22 {write('vague', 'a/00001.wav x.wav')} vox1 zip data")


@pytest.fixture
def cnceleb():
    for name in ("id00001/singing-01-001", "id00002/singing-01-001", "id00800/vlog-01-001"):
        write(f"cn/data/{name}.flac", "")
    write("cn/dev/dev.lst", "id00001\nid00002\n")
    write("cn/eval/enroll/id00800-enroll.flac", "")
    write("cn/eval/test/id00801-vlog-01-002.flac", "")
    write("cn/eval/lists/trials.lst", "id00800-enroll test/id00801-vlog-01-002.wav 0\n")


def test_cnceleb_keeps_its_evaluation_speakers_apart(cnceleb):
    sv("local/cnceleb cn train")
    assert list(DataDir.read(Path("train")).spk2utt) == ["cn-id00001", "cn-id00002"]
    sv("local/cnceleb cn eval --subset eval")
    assert Path("eval/utt2spk").read_text() == "id00800-enroll cn-id00800\ntest/id00801-vlog-01-002.wav cn-id00801\n"
    write("list", "\ufeffspeaker\tfile\r\nid00002\tdata/id00002/singing-01-001.wav\r\n")
    sv("local/cnceleb cn some --utterances list")
    assert Path("some/utt2spk").read_text() == "id00002/singing-01-001 cn-id00002\n"
