"""What a packaged step's script declares: its result version, outputs and defaults."""

import inspect
from typing import get_args

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sv.files.config import BUNDLED
from sv.runner.scripts import load_script
from sv.runner.step import OutputDir, OutputFile


def list_step_scripts():
    """Return the script paths by step name."""
    scripts = {path.stem: path for path in sorted(BUNDLED.glob("steps/*.py"))}
    return scripts | {f"local/{path.stem}": path for path in sorted(BUNDLED.glob("local/*.py"))}


def list_annotation_types(annotation):
    """Yield `annotation` and, recursively, its type arguments."""
    yield annotation
    for argument in get_args(annotation):
        yield from list_annotation_types(argument)


def list_setting_defaults(settings_class, prefix=""):
    """Yield (dotted name, default), also for settings classes inside optional fields, lists and dictionaries."""
    for name, field in settings_class.model_fields.items():
        if not field.is_required():
            default = field.get_default(call_default_factory=True)
            if isinstance(default, BaseModel):  # Its class's defaults follow, so this holds only the overrides.
                default = default.model_dump(mode="json", exclude_defaults=True)
            yield f"{prefix}{name}", to_jsonable_python(default)
        for annotation in list_annotation_types(field.annotation):
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                yield from list_setting_defaults(annotation, f"{prefix}{name}.")


class StepScript:
    def __init__(self, path):
        namespace = load_script(path)
        self.result_version = namespace.get("RESULT_VERSION")
        self.parameters = inspect.signature(namespace["main"], eval_str=True).parameters

    def has_outputs(self):
        for parameter in self.parameters.values():
            if any(annotation in (OutputFile, OutputDir) for annotation in list_annotation_types(parameter.annotation)):
                return True
        return False

    def get_defaults(self):
        defaults = {}
        for name, parameter in self.parameters.items():
            if name == "settings":
                defaults.update(list_setting_defaults(parameter.annotation))
            elif parameter.default is not parameter.empty:
                defaults[f"--{name.replace('_', '-')}"] = to_jsonable_python(parameter.default)
        return defaults
