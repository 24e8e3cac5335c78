"""Speaker verification recipes on Kaldi's files, and a verifier for the models that they make."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sv.errors import BadAudio, UserError
    from sv.runner.embeddings import Embedding
    from sv.runner.gallery import Gallery
    from sv.runner.verifier import Verifier

__all__ = ["BadAudio", "Embedding", "Gallery", "UserError", "Verifier"]
_HOMES = {
    "BadAudio": "errors",
    "Embedding": "runner.embeddings",
    "Gallery": "runner.gallery",
    "UserError": "errors",
    "Verifier": "runner.verifier",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that commands start quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'sv' has no attribute {name!r}")
    return getattr(import_module(f"sv.{_HOMES[name]}"), name)
