"""Outputs are built out of sight and moved into place, so that they appear whole or not at all."""

import fcntl
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sv.errors import UserError
from sv.files.ark import relocate
from sv.files.audio import walk

log = logging.getLogger(__name__)

MANIFEST = ".written-by-"
_INDEXES = (".scp", ".yaml")


@contextmanager
def locked(path: Path, subject: Path) -> Iterator[None]:
    """The system releases the lock when the process dies, however it dies."""
    with path.open("w") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UserError(f"another run is writing {subject}") from None
        yield


class Staging:
    """The hidden folder in which one output is built: its draft, and a scratch folder.

    Unfinished work is kept for a later run with the same `key`, unless that is None. It outlasts
    unfinished runs with other keys, so that a mistyped setting costs no checkpoint.
    """

    def __init__(self, output: Path, is_folder: bool, step: str, key: str | None) -> None:
        self.named, self.output, self.is_folder = output.absolute(), output.resolve(), is_folder
        if self.output.exists() and not (self.output.is_dir() if is_folder else self.output.is_file()):
            raise UserError(f"{output} exists and is not a {'folder' if is_folder else 'plain file'}")
        self.root = self.output.parent / f".{self.output.name}.partial"
        # An existing folder may be a mount point, or lie in one that we cannot write to.
        if self.output.is_dir() and not self.root.exists():
            self.root = self.output / self.root.name
        self._key, self._attempt = key, self.root / (key or "plain")[:16]
        self.draft, self.scratch = self._attempt / "draft" / self.output.name, self._attempt / "scratch"
        self._manifest = f"{MANIFEST}{step}"

    @contextmanager
    def open(self, together: list[Self]) -> Iterator[None]:
        """A failure keeps the drafts of all the step's outputs, if any has progress in its scratch folder."""
        self.root.mkdir(parents=True, exist_ok=True)
        with locked(self.root / "lock", self.output):
            try:
                yield
            except BaseException:
                if not any(staging._has_progress() for staging in together):
                    shutil.rmtree(self.root)
                raise
            shutil.rmtree(self.root)

    def begin(self) -> None:
        if self._key is None:
            shutil.rmtree(self._attempt, ignore_errors=True)
        elif not self._attempt.exists() and self._has_progress():
            log.warning("starting afresh; unfinished work with other settings or inputs is kept until this ends")
        self.scratch.mkdir(parents=True, exist_ok=True)
        (self.draft if self.is_folder else self.draft.parent).mkdir(parents=True, exist_ok=True)

    def finish(self) -> list[Path]:
        """Do the last writing, so that publishing only renames. Returns the files, by their final names."""
        if not self.draft.exists():
            raise UserError(f"the step did not write {self.named}")
        if not self.is_folder:
            return [self.named]
        names = self._names()
        for scp in (self.draft / name for name in names if name.suffix == ".scp"):
            scp.write_bytes(relocate(scp, self.draft, self.named))
        (self.draft / self._manifest).write_text("".join(f"{name}\n" for name in names), "utf-8")
        return [self.named / name for name in names]

    def publish(self) -> None:
        """Goes on from wherever an earlier try was killed."""
        if not self.draft.exists():
            return
        if not self.output.is_dir():
            self.draft.replace(self.output)
            return
        names = self._names()
        if (self.draft / self._manifest).exists():
            for name in sorted(self._replaced_by(names), key=_is_index, reverse=True):
                (self.output / name).unlink(missing_ok=True)
            (self.draft / self._manifest).replace(self.output / self._manifest)
        for name in names:
            (self.output / name).parent.mkdir(parents=True, exist_ok=True)
            (self.draft / name).replace(self.output / name)

    def _has_progress(self) -> bool:
        return any(self.root.glob("*/scratch/*"))

    def _names(self) -> list[Path]:
        """Indexes go first and come back last, so that none ever points into a changed archive."""
        return sorted((path.relative_to(self.draft) for path in walk(self.draft)), key=_is_index)

    def _replaced_by(self, names: list[Path]) -> list[Path]:
        """What this step wrote before, or another whose index is overwritten. The user's own files stay."""
        replaced = []
        for manifest in self.output.glob(f"{MANIFEST}*"):
            listed = _listed(manifest)
            if manifest.name == self._manifest or any(name.suffix in _INDEXES and name in names for name in listed):
                replaced += [*listed, Path(manifest.name)]
        for name in map(Path, ("segments", "reco2file_and_channel")) if Path("wav.scp") in names else ():
            if (self.output / name).exists() and name not in (*names, *replaced):
                raise UserError(f"{self.named / name} would apply to the new wav.scp; remove it, or write elsewhere")
        return replaced


def find(file: Path, stagings: list[Staging]) -> Path:
    """Where a finished file is: in its draft, until it is published."""
    drafts = (own.draft / file.relative_to(own.named) for own in stagings if file.is_relative_to(own.named))
    return next(filter(Path.exists, drafts), file)


def _listed(manifest: Path) -> list[Path]:
    names = map(Path, manifest.read_text("utf-8").splitlines())
    return [name for name in names if not name.is_absolute() and ".." not in name.parts]


def _is_index(name: Path) -> bool:
    return name.suffix in _INDEXES or name.name == "utt2spk"
