"""A recipe's plan: numbered stages of steps."""

import logging
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sv.errors import UserError
from sv.files import config
from sv.runner.call import Call
from sv.runner.step import Step, find_script
from sv.settings import Settings

log = logging.getLogger(__name__)


class Task(NamedTuple):
    command: str  # repeats the call from a shell
    call: Call


@dataclass
class Stage:
    number: int
    name: str
    tasks: list[Task] = field(default_factory=list)


class Recipe:
    """Collects the plan that a recipe's function lays out."""

    def __init__(self, folder: Path, work: Path, jobs: int) -> None:
        self.folder, self.work, self.jobs = folder, work, jobs
        self.stages: list[Stage] = []
        self._planned: dict[Path, str] = {}

    def stage(self, number: int, name: str) -> None:
        self.stages.append(Stage(number, name))

    def say(self, message: str) -> None:
        log.info(message)

    def __call__(
        self, name: str, *arguments: Path | str | int, settings: Settings | None = None, **options: Any
    ) -> None:
        """Plan the step `sv NAME ARGUMENTS --option VALUE key=value`. Options that are None are left out.

        A step that is planned already is not planned again.
        """

        def word(value: object) -> str:
            return str(value.absolute() if isinstance(value, Path) else value)

        step = Step(find_script(name, self.folder))
        words = [word(argument) for argument in arguments]
        for option, value in options.items():
            flag = f"--{option.replace('_', '-')}"
            if isinstance(value, str) and value.startswith("-"):
                words.append(f"{flag}={value}")
            elif value:
                words += [flag, *map(word, value if isinstance(value, list) else [] if value is True else [value])]
        if "jobs" in step.parameters:
            words += ["--jobs", str(self.jobs)]
        if settings is not None:
            words += config.as_words(settings.model_dump(mode="json", exclude_defaults=True))
        call = step.parse(words)
        if not call.outputs or not all(path.is_relative_to(self.work) for path in call.outputs):
            raise UserError(f"in a recipe, the step {name} needs outputs, all inside the work folder")
        command = shlex.join(["sv", step.name, *words])
        if call.outputs[0] not in self._planned:
            self.stages[-1].tasks.append(Task(command, call))
        if self._planned.setdefault(call.outputs[0], command) != command:
            raise UserError(f"two different steps of the recipe write {call.outputs[0]}")


def check_sources(stages: list[Stage], work: Path) -> None:
    """Whatever no step makes must be there already."""
    calls = [task.call for stage in stages for task in stage.tasks]
    made = [path for call in calls for path in call.outputs]
    input_paths = [path for call in calls for path in call.inputs]
    input_paths += [path for call in calls for _, path in call.label_paths("source") if path.is_relative_to(work)]
    for path in dict.fromkeys(input_paths):
        if work.is_relative_to(path.resolve()):
            raise UserError(f"the work folder lies in {path}, which is only to be read; choose another --work")
        if not path.exists() and not any(map(path.is_relative_to, made)):
            raise UserError(f"{path}: no such file or folder")
