"""Files that appear whole or not at all."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

DRAFTS = ".*.draft"  # what a kill may leave


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    """A file that is not `durable` is quicker to write, but a power cut may leave it empty."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_note(path: Path, value: Any) -> None:
    """JSON about finished work, which can be done again if the note is lost."""
    write_whole(path, json.dumps(value).encode(), durable=False)


def read_note(path: Path) -> Any:
    """None if it is missing, or was lost in a power cut."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
