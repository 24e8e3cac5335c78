"""A user's own class, which settings and models name as MODULE:CLASS."""

import pkgutil
import re
from collections.abc import Collection
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sv.errors import UserError

_NAME = re.compile(r"(?!.*__main__)([^\W\d]\w*\.)*[^\W\d]\w*:[^\W\d]\w*")  # Importing a __main__ would run a program.


def check_name(name: str, ours: Collection[str]) -> str:
    """For a setting's validator. Nothing is imported."""
    if name not in ours and not _NAME.fullmatch(name):
        raise ValueError(f"expected {', '.join(ours)} or MODULE:CLASS")
    return name


def import_class[T](setting: str, name: str, base: type[T], base_name: str) -> type[T]:
    """The name may come from a stranger's model, so nothing but a subclass of `base` is handed out."""
    if not _NAME.fullmatch(name):
        raise UserError(f"{setting}={name} is unknown to this version of sv, and is not MODULE:CLASS")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise UserError(f"{setting}={name}: {error}; put its file beside run.py, or on PYTHONPATH") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{setting}={name} is not a subclass of {base_name}")
    _source(name)  # Keeps the text that now runs.
    return found


def own_source(tree: Any) -> str | None:
    """The module of the user's class that a step's settings or a model's description names, if there is one."""
    match tree:
        case {"network": {"kind": str(name)}} | {"scorer": str(name)} if _NAME.fullmatch(name):
            return _source(name)
    return None


def _source(name: str) -> str | None:
    """An imported module keeps its spec, and so its first text: an edit during a run counts from the next run."""
    with suppress(ImportError, ValueError, OSError):  # The step will say what is wrong.
        if (spec := find_spec(name.partition(":")[0])) and spec.has_location:
            return vars(spec).setdefault("source", Path(str(spec.origin)).read_bytes().hex())
    return None
