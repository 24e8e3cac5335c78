"""A step with its arguments: what it reads and writes, its key, and running it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

from sv.errors import UserError
from sv.files.config import Tree, read_yaml
from sv.methods.plugins import own_source
from sv.runner.fingerprints import Fingerprints, digest
from sv.runner.staging import Staging
from sv.settings import Settings
from sv.stages.jobs import JobArray, Jobs

if TYPE_CHECKING:
    from sv.runner.step import Step

_OUTPUTS = "file", "folder"
_ROLES = "input", "source", *_OUTPUTS


@dataclass(frozen=True)
class Call:
    step: "Step"
    arguments: dict[str, Any]

    @property
    def inputs(self) -> list[Path]:
        return [path for _, path in self._paths("input")] + [path for _, path in self._paths("source") if path.exists()]

    @property
    def outputs(self) -> list[Path]:
        return [path for _, path in self._paths(*_OUTPUTS)]

    def key(self, fingerprints: Fingerprints) -> str:
        """Return a digest of the step's code, its settings, its inputs and the users' modules that these name."""
        step = self.step
        code = step.source if step.result_version is None else [step.name, step.result_version]
        inputs = [
            (label, fingerprints.of(path) if path.exists() else str(path))  # A `Source` may be a name.
            for label, path in self.label_paths("input", "source")
        ]
        return digest([code, self.dump_arguments(), inputs, self.list_user_modules()])

    def dump_arguments(self) -> dict[str, Any]:
        """Return the arguments that are not paths, by label.

        A packaged step's result version covers its defaults. They are omitted, so that a new setting changes no key.
        """
        is_packaged, dump = self.step.result_version is not None, {}
        for name, value in self.arguments.items():
            parameter = self.step.parameters[name]
            if name == "jobs" or role(parameter.annotation):
                continue
            if isinstance(value, Settings):
                if settings := value.model_dump(mode="json", exclude_defaults=is_packaged):
                    dump[name] = settings
            elif not is_packaged or value != parameter.default:
                dump[self._get_label(name)] = value
        return dump

    def label_paths(self, *roles: str) -> list[tuple[str, Path]]:
        """Return the paths with one of `roles` (by default, all paths) and their labels, sorted by label."""
        labelled = ((self._get_label(name), path) for name, path in self._paths(*roles or _ROLES))
        return sorted(labelled, key=lambda pair: pair[0])

    def list_user_modules(self) -> list[str]:
        """Return the text of each user's module that the settings or an input model name as MODULE:CLASS."""
        settings = self.arguments.get("settings")
        trees = [settings.model_dump(mode="json") if settings else None, *self._descriptions()]
        return list(filter(None, map(own_source, trees)))

    def has_unfinished_outputs(self) -> bool:
        return "jobs" in self.arguments and any(staging.root.exists() for staging in self.stagings())

    @contextmanager
    def staged(self, key: str | None) -> Iterator[list[Staging]]:
        stagings = self.stagings(key)
        with ExitStack() as stack:
            for staging in stagings:
                stack.enter_context(staging.open(stagings))
            yield stagings

    def build(self, stagings: list[Staging], array: JobArray | None = None) -> list[Path]:
        """Run the step on the drafts. Returns the files made, by their final names."""
        arguments = dict(self.arguments)
        for (name, _), staging in zip(self._paths(*_OUTPUTS), stagings, strict=True):
            staging.begin()
            arguments[name] = staging.draft
        if "jobs" in arguments:
            arguments["jobs"] = Jobs(arguments["jobs"], stagings[-1].scratch, array=array)
        self.step.main(**arguments)
        return [file for staging in stagings for file in staging.finish()]

    def accompany(self, key: str) -> None:
        """Run the step as a further rank of training: from the first rank's checkpoints, and keeping nothing."""
        with TemporaryDirectory() as folder:
            arguments = self.arguments | {name: Path(folder) for name, _ in self._paths(*_OUTPUTS)}
            self.step.main(**arguments | {"jobs": Jobs(self.arguments["jobs"], self.stagings(key)[-1].scratch)})

    def stagings(self, key: str | None = None) -> list[Staging]:
        step, key = self.step, key if "jobs" in self.arguments else None
        return [
            Staging(path, role(step.parameters[name].annotation) == "folder", step.script.stem, key)
            for name, path in self._paths(*_OUTPUTS)
        ]

    def check_paths(self) -> None:
        taken = set()
        for path in self.inputs:
            if not path.exists():
                raise UserError(f"{path}: no such file or folder")
            taken.add(path.resolve())
        for path in self.outputs:
            in_input = path.suffix in (".scp", ".ark") and path.exists() and path.resolve().parent in taken
            if in_input or path.resolve() in taken:
                raise UserError(f"{path} is in use by this step, and would be overwritten; choose another output")
            taken.add(path.resolve())

    def _descriptions(self) -> Iterator[Tree]:
        """Of the inputs that are models or back ends. Their arrays may stay the same when their class is edited."""
        for path, name in product(self.inputs, ("model.yaml", "backend.yaml")):
            with suppress(OSError, UserError):
                yield read_yaml(path / name)

    def _get_label(self, name: str) -> str:
        """Return an option's name or a positional argument's index, so that renaming the latter changes no key."""
        positional_names = [
            parameter.name
            for parameter in self.step.parameters.values()
            if parameter.kind is not parameter.KEYWORD_ONLY and parameter.name not in ("settings", "jobs")
        ]
        return str(positional_names.index(name)) if name in positional_names else name

    def _paths(self, *roles: str) -> Iterator[tuple[str, Path]]:
        for name, value in self.arguments.items():
            if value and role(self.step.parameters[name].annotation) in roles:
                yield from ((name, path) for path in (value if isinstance(value, list) else [value]))


def role(kind: Any) -> str | None:
    """The mark of a path type, also inside `list[...]` or `... | None`."""
    if get_origin(kind) is Annotated:
        return kind.__metadata__[0]
    return next(filter(None, map(role, get_args(kind))), None)
