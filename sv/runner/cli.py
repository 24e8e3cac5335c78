"""The `sv` command: a step, `sv demo` or `sv new`."""

import argparse
import ast
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from sv.errors import UserError, suggest
from sv.files.config import BUNDLED
from sv.runner.console import session
from sv.runner.scripts import load_script
from sv.runner.step import Step, execute_call, find_script
from sv.version import __version__


def main(words: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if words is None else words) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(_overview())
    elif name == "--version":
        print(__version__)
    elif name == "demo":
        _demo(rest)
    else:
        with session():
            if name == "new":
                _new(rest)
            else:
                execute_call(Step(find_script(name)).parse(rest))


def _demo(words: Sequence[str]) -> None:
    from sv.runner.recipe import run_recipe

    starter = load_script(BUNDLED / "recipes/starter/run.py")
    run_recipe(starter["stages"], ["--work", "exp/demo", "--conf", str(BUNDLED / "recipes/starter/demo.yaml"), *words])


def _new(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("sv new", description="Copy a recipe, to change it for your own corpus.")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--from", dest="recipe", default="starter", metavar="RECIPE")
    options = parser.parse_args(words)
    known = [path.parent.name for path in BUNDLED.glob("recipes/*/run.py")]
    if options.recipe not in known:
        raise UserError(f"no recipe called {options.recipe}; {suggest(options.recipe, known)}")
    if options.folder.exists() and any(options.folder.iterdir()):
        raise UserError(f"{options.folder} is not empty")
    skipped = shutil.ignore_patterns("__pycache__", "exp")
    shutil.copytree(BUNDLED / "recipes" / options.recipe, options.folder, ignore=skipped, dirs_exist_ok=True)
    (options.folder / "run.py").chmod(0o755)
    readme = options.folder / "README.md"  # Its links lead to the installed manual.
    readme.write_text(readme.read_text("utf-8").replace("../../docs/", f"{(BUNDLED / 'docs').as_uri()}/"), "utf-8")
    print(f"Set the corpus in {options.folder / 'conf.yaml'}, then run {options.folder / 'run.py'}")


def _overview() -> str:
    commands = {"demo": "Run the starter recipe on a synthetic corpus.", "new": "Copy a recipe."}
    for script in (*sorted(BUNDLED.glob("steps/*.py")), *sorted(BUNDLED.glob("local/*.py"))):
        # Read, not run: the scripts import more than a list of them needs.
        functions = (node for node in ast.parse(script.read_text("utf-8")).body if isinstance(node, ast.FunctionDef))
        summary = next(ast.get_docstring(node) or "" for node in functions if node.name == "main")
        commands[f"{script.parent.name}/{script.stem}".removeprefix("steps/")] = summary.partition("\n")[0]
    lines = (f"  {name:<20}{summary}" for name, summary in commands.items())
    return "\n".join(["usage: sv COMMAND [--help] ...", "", *lines])
