"""Loading the script of a step or a recipe."""

import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any

MODULE_NAME = "sv_script"


def load_script(path: Path) -> dict[str, Any]:
    """Execute the script at `path` without importing it, and return its globals.

    Unlike `runpy.run_path`, this sets `__spec__`, without which Python 3.15 warns whenever a stack is formatted.
    """
    spec = spec_from_loader(MODULE_NAME, SourceFileLoader(MODULE_NAME, str(path)))
    assert spec
    module = sys.modules[MODULE_NAME] = module_from_spec(spec)  # Dataclasses look up their module.
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.modules.pop(MODULE_NAME, None)  # cloudpickle then sends the script's functions to workers by value.
    return vars(module)
