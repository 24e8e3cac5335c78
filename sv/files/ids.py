"""Ids that people take to be the same. They are matched exactly, so a near miss needs explaining."""

import unicodedata
from collections.abc import Iterable, Sequence

from sv.errors import some


def composed(name: str) -> str:
    """macOS may store an accent apart from its letter, while a keyboard types them as one character."""
    return unicodedata.normalize("NFC", name)


def name_missing(missing: Sequence[str], known: Iterable[str]) -> str:
    """The end of a message: the first few, and a known id that was perhaps meant."""
    wanted = _loosely(missing[0])
    if meant := next((name for name in known if _loosely(name) == wanted), None):
        return f"{some(missing)} ({missing[0]!a} is not spelled exactly like {meant!a})"
    return some(missing)


def _loosely(name: str) -> str:
    """Without what editors and spreadsheets change: case, quotes, a BOM, leading zeros and the kind of slash."""
    return composed(name).casefold().strip('\ufeff",;').lstrip("0").replace("\\", "/")
