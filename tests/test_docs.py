"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

from tests.helpers import ROOT, sv


def test_the_examples_of_steps_run(corpus, capsys):
    for number, speaker in enumerate(sorted((corpus / "speech").iterdir())):
        shutil.copytree(speaker, Path("train" if number < 6 else "dev" if number < 8 else "eval", speaker.name))
    page = (ROOT / "docs/steps.md").read_text()
    for command in re.findall(r"^sv (.*)", page, re.MULTILINE):
        sv(command)
    assert "EER" in capsys.readouterr().out and Path("embeddings/xvector/embeddings.scp").exists()


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/README.md")]
    targets = [page.parent / link for page in pages for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert len(targets) > 10 and [target for target in targets if not target.exists()] == []
