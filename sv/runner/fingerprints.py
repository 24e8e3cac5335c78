"""Telling whether a step's inputs have changed."""

import hashlib
import json
import os
from pathlib import Path

from sv.files.ark import files_named, relocate
from sv.files.atomic import read_note, write_note
from sv.files.audio import walk
from sv.runner.survey import survey


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Fingerprints:
    """Inside the work folder a file is known by its content, so the folder can move and an unchanged
    result stops further work. Outside it, where whole corpora lie, by its size and time.
    """

    def __init__(self, work: Path | None = None) -> None:
        self._work = work
        self._cache = work / ".state/digests.json" if work else None
        self._digests = (self._cache and read_note(self._cache)) or {}
        self._known: dict[Path, str] = {}
        self._indexes: dict[str, tuple[list[str], str]] = {}
        self._surveys: dict[str, str] = {}
        self._states: dict[str, str] = {}  # of the files in a list, by its digest

    def of(self, path: Path) -> str:
        """Covers the files under `path`, and the files that their scp lines point to."""
        if path not in self._known:
            self._known[path] = digest(self._marks(path)) if self._inside(path) else self._outside(path)
        return self._known[path]

    def of_file(self, name: str, path: Path | str) -> str:
        """The content of the work folder's file `name`, which is at `path`: there, or still in a draft."""
        if not (self._work and (state := _state(path))):
            return ""
        if self._digests.get(name, [None])[0] != state:
            if name.endswith(".scp"):
                content = hashlib.sha256(relocate(Path(path), self._work, Path("WORK")))
            else:
                with Path(path).open("rb") as file:
                    content = hashlib.file_digest(file, "sha256")
            self._digests[name] = [state, content.hexdigest()]
        return self._digests[name][1]

    def save(self) -> None:
        """Also before a step, as what is known of the work folder will not hold after it."""
        self._known = {path: known for path, known in self._known.items() if not self._inside(path)}
        if self._cache:
            write_note(self._cache, self._digests)

    def _marks(self, path: Path) -> list[tuple[str, str]]:
        files, skip = map(str, walk(path) if path.is_dir() else [path]), len(str(path))
        return [(file[skip:], self._index(file) if file.endswith(".scp") else self._file(file)) for file in files]

    def _outside(self, path: Path) -> str:
        """Outputs may name an outside input, so its place counts too. A corpus is gone through only if it changed."""
        name = str(path.absolute())
        signature = self._survey(name) if self._cache and path.is_dir() else None
        if signature and self._digests.get(name, [None])[0] == signature:
            return self._digests[name][1]
        marks = self._marks(path)
        found = digest([name, marks])
        if signature and not any(file.endswith(".scp") for file, _ in marks):
            self._digests[name] = [signature, found]
        return found

    def _survey(self, root: str) -> str:
        if root not in self._surveys:
            self._surveys[root] = survey(root) if os.access(root, os.R_OK) else ""
        return self._surveys[root]

    def _inside(self, path: Path | str) -> bool:
        return self._work is not None and str(path).startswith(f"{self._work}/")

    def _file(self, path: str) -> str:
        return self.of_file(path.removeprefix(f"{self._work}/"), path) if self._inside(path) else _state(path)

    def _index(self, scp: str) -> str:
        own = self._file(scp)
        key = own if self._inside(scp) else f"{scp} {own}"
        if own and key not in self._indexes:
            self._indexes[key] = self._recall_index(scp, own) or self._read_index(scp, own)
        inside, outside = self._indexes.get(key, ([], ""))
        return digest([own, outside, *map(self._file, inside)])

    def _read_index(self, scp: str, own: str) -> tuple[list[str], str]:
        """The files that it names in the work folder, and a digest of the states of the others."""
        names, home = _files_of(scp), f"{self._work}/" if self._work else ()
        inside = [name for name in names if name.startswith(home)]
        outside = [name for name in names if not name.startswith(home)]
        if (listing := digest(outside)) not in self._states:
            self._states[listing] = digest(list(map(_state, outside)))
        # The index need not be read again while the corpus that holds its files is as surveyed.
        if (roots := self._surveys_of(outside)) is not None:
            self._digests[f"index {scp}"] = [own, roots, inside, self._states[listing]]
        return inside, self._states[listing]

    def _surveys_of(self, names: list[str]) -> dict[str, str] | None:
        """Those that saw these files, unless one of them is in none."""
        prefixes = tuple(f"{root}/" for root in self._surveys)
        if not all(name.startswith(prefixes) for name in names):
            return None
        roots = [prefix[:-1] for prefix in prefixes if any(name.startswith(prefix) for name in names)]
        skip = min(map(len, roots), default=0)
        return None if any("/." in name[skip:] for name in names) else {root: self._surveys[root] for root in roots}

    def _recall_index(self, scp: str, own: str) -> tuple[list[str], str] | None:
        was, roots, inside, states = self._digests.get(f"index {scp}", [None, {}, [], ""])
        unchanged = was == own and all(self._survey(root) == signature for root, signature in roots.items())
        return (inside, states) if unchanged else None


def _files_of(scp: str) -> list[str]:
    rows = (line.split(None, 1) for line in Path(scp).read_text("utf-8", "replace").splitlines())
    places = dict.fromkeys(row[1].strip() for row in rows if len(row) == 2)  # Their order spares most of the sorting.
    # Any word of a command may be the file that it reads.
    words = {word.strip("'\"") for place in places if place.endswith("|") for word in place[:-1].split()}
    named = files_named(places)
    return sorted({*named, *filter(os.path.isfile, words)} if words else named)


def _state(path: Path | str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116 (a million names need not become Path objects)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
