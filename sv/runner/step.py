"""Steps: scripts whose `main` function's signature is their command line.

A parameter is positional, or an --option if it is keyword-only. `Input`, `OutputFile` and
`OutputDir` say what a path is for. A `settings` parameter takes --conf and key=value, and a `jobs`
parameter takes --jobs and makes the step resumable.

A packaged script declares `RESULT_VERSION`, which stands for its code in the step's key. Any script may declare
`KEEP_ON_UPGRADE = True` if its output is a trained model, which a new release must not replace.
"""

import argparse
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from sv.errors import UserError, suggest
from sv.files import config
from sv.runner.call import Call, role
from sv.runner.console import add_conf_option, add_jobs_option, session, split_settings
from sv.runner.fingerprints import Fingerprints
from sv.runner.scripts import load_script
from sv.settings import Settings
from sv.stages.jobs import Jobs

__all__ = ["Input", "Jobs", "OutputDir", "OutputFile", "Source", "run"]

Input = Annotated[Path, "input"]
Source = Annotated[Path, "source"]  # an input if it exists, and otherwise a name
OutputFile = Annotated[Path, "file"]
OutputDir = Annotated[Path, "folder"]


def run(main: Callable[..., None]) -> None:
    """Run a step's script directly."""
    with session():
        execute_call(Step(Path(sys.argv[0]), main).parse(sys.argv[1:]))


def execute_call(call: Call) -> None:
    """Run a step outside a recipe, on drafts of its outputs, and move them into place if it succeeds."""
    call.check_paths()
    key = None
    if "jobs" in call.arguments:
        fingerprints = Fingerprints()
        key = call.key(fingerprints)
        if call.has_unfinished_outputs():
            from sv.runner.migration import migrate_unfinished_outputs

            migrate_unfinished_outputs(call, fingerprints)
    with call.staged(key) as stagings:
        call.build(stagings)
        for staging in stagings:
            staging.publish()


def find_script(name: str, beside: Path | None = None) -> Path:
    """`score` is steps/score.py and `local/sitw` is local/sitw.py. One beside the recipe wins."""
    if name.endswith(".py") and Path(name).is_file():
        return Path(name).absolute()
    relative = Path(f"{name}.py" if "/" in name else f"steps/{name}.py")
    for path in (*([beside / relative.name, beside / relative] if beside else []), config.BUNDLED / relative):
        if path.is_file():
            return path
    known = [path.stem for path in config.BUNDLED.glob("steps/*.py")]
    known += [f"local/{path.stem}" for path in config.BUNDLED.glob("local/*.py")]
    raise UserError(f"no step called {name}; {suggest(name, known)}")


class Step:
    def __init__(self, script: Path, main: Callable[..., None] | None = None) -> None:
        self.script, self.source = script, script.read_text("utf-8")  # An edit during a run counts from the next.
        namespace = inspect.unwrap(main).__globals__ if main else load_script(script)
        self.main = main or namespace["main"]
        self.parameters = inspect.signature(self.main, eval_str=True).parameters
        self.name = str(script)  # what follows `sv` on the command line
        self.result_version: int | None = None  # None for a user's script, which is keyed by its text
        self.keep_on_upgrade: bool | None = namespace.get("KEEP_ON_UPGRADE")  # None if a user's script does not say
        directory = script.absolute().parent
        if directory.parent.resolve() == config.BUNDLED.resolve() and directory.name in ("steps", "local"):
            self.name = f"{directory.name}/{script.stem}".removeprefix("steps/")
            self.result_version = namespace.get("RESULT_VERSION")
        if self.result_version is not None:
            self.keep_on_upgrade = bool(self.keep_on_upgrade)

    @property
    def recorded_name(self) -> str:
        """The name in completion records. For a user's script it omits the path, which can change."""
        return self.script.stem if self.result_version is None else self.name

    def parse(self, words: Sequence[str]) -> Call:
        overrides: list[str] = []
        if "settings" in self.parameters:
            words, overrides = split_settings(words)
        arguments = vars(self._parser().parse_intermixed_args(words))
        if "settings" in self.parameters:
            tree = config.load(arguments.pop("conf"), overrides)
            arguments["settings"] = self.parameters["settings"].annotation.parse(tree)
        return Call(self, arguments)

    def _parser(self) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(
            f"sv {self.name}", description=inspect.getdoc(self.main), formatter_class=argparse.RawTextHelpFormatter
        )
        for name, parameter in self.parameters.items():
            kind, flag = parameter.annotation, f"--{name.replace('_', '-')}"
            many: dict[str, Any] = {"nargs": "+"} if any(get_origin(k) is list for k in (kind, *get_args(kind))) else {}
            convert = Path if role(kind) else kind
            if name == "settings":
                add_conf_option(parser)
                parser.epilog = "\n".join(["settings, as key=value, with their defaults:", *_describe(kind)])
            elif name == "jobs":
                add_jobs_option(parser)
            elif kind is bool:
                parser.add_argument(flag, action="store_true")
            elif parameter.kind is parameter.KEYWORD_ONLY:
                required = parameter.default is parameter.empty
                parser.add_argument(flag, type=convert, required=required, default=parameter.default, **many)
            else:
                parser.add_argument(name, type=convert, metavar=name.upper(), **many)
        return parser


def _describe(settings: type[Settings], prefix: str = "") -> Iterator[str]:
    for name, field in settings.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _describe(field.annotation, f"{prefix}{name}.")
            continue
        default = "" if field.is_required() else json.dumps(field.default, separators=(",", ":")).replace('"', "")
        choices = " | ".join(choice for choice in get_args(field.annotation) if isinstance(choice, str))
        notes = "; ".join(filter(None, (choices, field.description)))
        yield f"  {f'{prefix}{name}={default}':<38} {notes}".rstrip()
