"""The wheel, installed away from the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT, tiny


def test_the_wheel_runs_the_demo_and_a_copied_recipe(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", "site", ROOT], check=True)
    assert {path.name.partition("-")[0] for path in Path("site").iterdir()} == {"sv", "bin"}

    def run(*words):
        done = subprocess.run(
            words, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        assert not re.search("Warning|nanobind", done.stderr), done.stderr
        return done.stdout

    assert str(tmp_path) in run(sys.executable, "-c", "from sv.files.config import BUNDLED; print(BUNDLED)")
    assert "EER" in run(
        "site/bin/sv", "demo", "corpus.synthetic.speakers=8", "systems.xvector-plda=null", *tiny("xvector")
    )
    assert Path("exp/demo/verifiers/xvector-cosine/verifier.yaml").exists()
    for name in ("starter", "voxceleb", "sre10", "voices", "rsr2015"):
        run("site/bin/sv", "new", name, "--from", name)
        assert "# stage 7" in run(sys.executable, f"{name}/run.py", "--dry-run", "--conf", "cluster/slurm")
    assert f"({(tmp_path / 'site/sv/bundled/docs/verifier.md').as_uri()})" in Path("starter/README.md").read_text()
    assert Path("site/sv/bundled/docs/verifier.md").exists()
    assert list(Path("site/sv/calibrations").glob("*/calibration.yaml"))
