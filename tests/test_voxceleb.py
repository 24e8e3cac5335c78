"""The voxceleb recipe, on a tiny replica of synthetic speech."""

import json
import shutil
from pathlib import Path

import pytest

from sv.files.datadir import DataDir
from sv.files.models import read_description
from tests.helpers import recipe, refusal, sv, write
from tests.tiny_recipes import voxceleb_replica, voxceleb_words


@pytest.fixture(scope="module")
def replica(corpus, tmp_path_factory):
    return voxceleb_replica(tmp_path_factory.mktemp("voxceleb"), corpus).parent


def test_every_system_is_scored_on_every_list(replica):
    recipe("voxceleb", voxceleb_words(replica / "replica.yaml"))
    results = json.loads(Path("exp/voxceleb/results.json").read_text())
    sitw = [f"sitw-{part}-{condition}-core" for part in ("dev", "eval") for condition in ("core", "assist")]
    added = "resnet-cosine", "resnet-asnorm", "resnet-lmft", "resnet-qmf", "fusion"
    for system in ("xvector-plda", "xvector-plda-noaug", "xvector-cosine", "ivector-plda", *added):
        assert [row["trials"] for row in results if row["system"] == system] == ["vox1-O", "vox1-E", "vox1-H", *sitw]
    assert results[0]["eer"] < 35 and "Replica" in results[0]["note"]
    assert Path("exp/voxceleb/data/train/wav.scp").read_text().count(".m4a\n") == 48
    noaug = Path("exp/voxceleb/log/models/xvector-noaug.log").read_text()
    assert "no added sounds" in noaug and " 8 classes" in noaug
    calibrating = set(speakers("exp/voxceleb/audio/simulated-trials"))
    for name in ("resnet", "resnet-lmft", "ecapa"):
        trained = set(read_description(Path("exp/voxceleb/models", name), "centres")["speakers"])
        assert len(trained) == 6 and len(calibrating - trained) == 2


def test_training_on_the_test_speakers_is_refused(replica):
    shutil.copytree(replica / "voxceleb1", "vox1")
    write("vox1/vox1_meta.csv", Path("vox1/vox1_meta.csv").read_text().replace("test", "dev", 2))
    message = refusal(lambda: recipe("voxceleb", ["corpus.voxceleb1=vox1", "corpus.train=voxceleb1"]))
    assert "both the training and the evaluation set: id10001, id10002" in message


def speakers(folder):
    return sorted(DataDir.read(Path(folder)).spk2utt)


def test_subsets_come_from_the_metadata_or_the_folders():
    for name in ("dev/aac/id00012/a-b_c/00001.m4a", "dev/aac/id00012/a-b_c/00001.wav", "test/aac/id00017/v/00001.m4a"):
        write(f"vox/{name}", "")
    sv("local/voxceleb vox data --subset dev")
    assert (
        Path("data/wav.scp").read_text()
        == f"id00012/a-b_c/00001.wav {Path.cwd()}/vox/dev/aac/id00012/a-b_c/00001.wav\n"
    )
    write(
        "vox/vox2_meta.csv",
        "\ufeffVoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set \r\nid00012 ,n1 ,m ,test \r\nid00017 ,n2 ,F ,dev \r\n",
    )
    sv("local/voxceleb vox data --subset dev")
    assert Path("data/spk2gender").read_text() == "id00017 f\n"
    sv(f"local/voxceleb vox data --without {write('overlap', 'n2')}")
    assert speakers("data") == ["id00012"]


def test_a_layout_that_does_not_tell_dev_from_test_is_refused():
    write("a/b/wav/id10001/v/00001.wav", "")
    assert "vox1_meta.csv" in refusal("local/voxceleb a/b data --subset dev")
