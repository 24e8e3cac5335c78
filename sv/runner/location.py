"""Scp files hold absolute paths, for Kaldi's sake. After a move or a copy, they are pointed at the new place."""

import shutil
from pathlib import Path
from urllib.parse import quote, unquote

from sv.files.ark import relocate
from sv.files.atomic import write_whole


class Location:
    """All the files are rewritten on the side before any is replaced, so a kill never leaves a mix of places."""

    def __init__(self, work: Path, state: Path) -> None:
        self._work, self._record = work, state / "location"
        self._drafts, self._rewritten = state / "rewriting", state / "rewritten"

    def has_moved(self) -> bool:
        return self._rewritten.exists() or (self._record.exists() and self._record.read_bytes() != bytes(self._work))

    def follow(self) -> None:
        self._put_in_place()
        shutil.rmtree(self._drafts, ignore_errors=True)
        if not self._record.exists():
            write_whole(self._record, bytes(self._work))
        elif self.has_moved():
            old = Path(self._record.read_text("utf-8"))
            self._drafts.mkdir()
            for scp in list(self._work.rglob("*.scp")):
                self._draft(scp, relocate(scp, old, self._work))
            self._draft(self._record, bytes(self._work))
            self._drafts.rename(self._rewritten)
            self._put_in_place()

    def _draft(self, file: Path, content: bytes) -> None:
        write_whole(draft := self._drafts / quote(str(file.relative_to(self._work)), safe=""), content)
        shutil.copymode(file, draft)

    def _put_in_place(self) -> None:
        if self._rewritten.exists():
            for draft in list(self._rewritten.iterdir()):
                if (file := self._work / unquote(draft.name)).exists():
                    shutil.move(draft, file)
            shutil.rmtree(self._rewritten)
