"""Mistakes that the user can put right. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Bad input or a bad setting."""


class BadAudio(UserError):
    """One utterance is unusable. Training may drop it; evaluation may not."""


def some(names: Iterable[str], limit: int = 3) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    known = sorted(known)
    if nearest := get_close_matches(name, known, n=1):
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(known)}" if known else "there are none"
