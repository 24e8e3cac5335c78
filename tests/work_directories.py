"""The work directories that sv 0.1.0 and 0.2.0 made, and running the starter recipe in them."""

import re
import tarfile
from pathlib import Path

from tests.helpers import ROOT, recipe

FIXTURE_DIRECTORY = ROOT / "tests/fixtures/work_directories"
WORK = Path("work")
MODELS = "models/xvector", "models/ivector.ubm", "models/ivector"


def unpack_work_directory(name):
    with tarfile.open(FIXTURE_DIRECTORY / "work_directories.tar.xz") as archive:
        archive.extractall(members=[member for member in archive if member.name.startswith(name)], filter="data")
    Path(name).rename(WORK)


def run_starter(capsys, *arguments):
    """Return the console's message for each output, and the whole of the console's text."""
    capsys.readouterr()
    corpus_override = f"corpus.train={WORK.absolute()}/corpus"
    recipe("starter", ["--work", WORK, "--jobs", 1, "--conf", WORK / "settings.yaml", corpus_override, *arguments])
    captured = capsys.readouterr()
    return dict(re.findall(r"^  (\S+): (.*)", captured.err, re.MULTILINE)), captured.err + captured.out


def list_rebuilt(messages):
    return [name for name, message in messages.items() if not message.startswith(("up to date", "kept"))]


def read_model_files():
    return {path: path.read_bytes() for path in sorted(WORK.glob("models/*/*")) if path.is_file()}
