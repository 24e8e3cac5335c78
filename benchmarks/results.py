"""Build a recipe's replica from real speech, and run the unchanged recipe on it with its small config."""

import argparse
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

from sv.errors import UserError, suggest
from sv.files.config import BUNDLED, write_yaml
from sv.runner.console import session
from sv.runner.fingerprints import Fingerprints, digest

REPLICAS = Path(__file__).parent / "replicas"


def recipe_folder(replica: str) -> Path:
    return BUNDLED / "recipes" / ("voxceleb" if replica == "track3" else replica)


def build_replica(recipe: str, data: Path, out: Path) -> Path:
    """Returns the file of settings that points the recipe at the replica. An up-to-date replica is kept."""
    known = [path.stem for path in REPLICAS.glob("*.py") if recipe_folder(path.stem).is_dir()]
    if recipe not in known:
        raise UserError(f"no replica for the recipe {recipe!r}; {suggest(recipe, known)}")
    key = digest([Fingerprints().of(data), str(out), (REPLICAS / f"{recipe}.py").read_text()])
    if not ((out / "key").exists() and (out / "key").read_text() == key):
        print(f"building the replica in {out}", file=sys.stderr)
        shutil.rmtree(out, ignore_errors=True)
        write_yaml(out / "replica.yaml", importlib.import_module(f"benchmarks.replicas.{recipe}").build(data, out))
        (out / "key").write_text(key)
    return out / "replica.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("data", type=Path)
    options, rest = parser.parse_known_args()
    with session():
        settings = build_replica(
            options.recipe, options.data.absolute(), Path("exp/replicas", options.recipe).absolute()
        )
    script, work = recipe_folder(options.recipe) / "run.py", Path("exp/results", options.recipe)
    command = [sys.executable, script, "--work", work, "--conf", "small", "--conf", settings, *rest]
    sys.exit(subprocess.call(list(map(str, command))))


if __name__ == "__main__":
    main()
