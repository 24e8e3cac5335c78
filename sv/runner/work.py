"""A work folder's memory of what has been done in it."""

import platform
import shutil
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from sv.errors import UserError
from sv.files.atomic import DRAFTS
from sv.files.config import write_yaml
from sv.runner.call import Call
from sv.runner.fingerprints import Fingerprints
from sv.runner.location import Location
from sv.runner.records import CompletionRecord, FileState, read_record, write_record
from sv.runner.staging import Staging, find
from sv.settings import Settings
from sv.stages.jobs import JobArray
from sv.version import __version__

State = Literal["done", "stale", "missing"]
_RECORDED_VERSIONS = ("numpy", "scipy", "torch", "soundfile", "av")
_BINARY = (".ark", ".safetensors")


class WorkFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / ".state"
        self.fingerprints, self.location = Fingerprints(path), Location(path, self.state)
        self.release = get_versions()["sv"]
        self._records: dict[Path, tuple[tuple[int, int, int], CompletionRecord | None]] = {}

    def recover(self) -> None:
        """Once the folder is locked: clear away what a kill left of our records, and follow a move."""
        for draft in self.state.glob(DRAFTS):
            draft.unlink()
        self.location.follow()

    def write_config(self, conf: Settings) -> None:
        write_yaml(self.path / "config.yaml", conf.model_dump(mode="json"))

    def write_versions(self) -> None:
        """Write the versions that this run uses, and the release that made each output."""
        outputs = {}
        for output, record in self.list_records().items():
            origin = {"sv": record.release, "step": record.step, "result_version": record.result_version}
            outputs[str(output.relative_to(self.path))] = origin
        write_yaml(self.path / "versions.yaml", {**get_versions(), "outputs": outputs})

    def read_record(self, output: Path) -> CompletionRecord | None:
        """Records are cached by their file's identity, because other processes replace them."""
        path = self._get_record_path(output)
        try:
            status = path.stat()
        except OSError:  # It is missing, or `output` is too long to name a record.
            return None
        identity = status.st_ino, status.st_size, status.st_mtime_ns
        if path not in self._records or self._records[path][0] != identity:
            self._records[path] = identity, read_record(path)
        return self._records[path][1]

    def list_records(self) -> dict[Path, CompletionRecord]:
        outputs = [self.path / unquote(path.stem) for path in sorted(self.state.glob("*.record"))]
        return {output: record for output in outputs if (record := self.read_record(output))}

    def write_record(self, output: Path, record: CompletionRecord) -> None:
        write_record(self._get_record_path(output), record)
        self._records.pop(self._get_record_path(output), None)

    def state_of(self, call: Call, key: str | None = None) -> State:
        keys = set()
        for record in map(self.read_record, call.outputs):
            if not (record and all(self._is_intact(name, state) for name, state in record.files.items())):
                return "missing"
            keys.add(record.key)
        return "done" if keys == {key or call.key(self.fingerprints)} else "stale"

    def execute(self, call: Call, key: str, array: JobArray | None = None) -> None:
        """The record is written before publishing and takes effect after it, so no kill costs a built output."""
        call.check_paths()
        pending_path, record_paths = self._get_pending_path(call), list(map(self._get_record_path, call.outputs))
        with call.staged(key) as stagings:
            if not self.is_built(call, key):
                write_record(pending_path, self._build_record(call, key, call.build(stagings, array), stagings))
            for record_path in record_paths:
                record_path.unlink(missing_ok=True)
            for staging in stagings:
                staging.publish()
        for record_path in record_paths[1:]:
            shutil.copyfile(pending_path, record_path)
        pending_path.replace(record_paths[0])
        for record_path in record_paths:
            self._records.pop(record_path, None)

    def is_built(self, call: Call, key: str) -> bool:
        """Return whether an earlier attempt built every output, and stopped before it had published them."""
        record, stagings = read_record(self._get_pending_path(call)), call.stagings(key)
        if not record or record.key != key:
            return False
        return all(
            self.fingerprints.of_file(name, find(self.path / name, stagings)) == state.digest
            for name, state in record.files.items()
        )

    def log(self, call: Call) -> Path:
        return self.path / "log" / f"{self.name(call)}.log"

    def forget(self, call: Call) -> None:
        for path in (*map(self._get_record_path, call.outputs), self._get_pending_path(call)):
            path.unlink(missing_ok=True)
        for staging in call.stagings():
            shutil.rmtree(staging.root, ignore_errors=True)

    def check_unclaimed(self, outputs: Sequence[Path]) -> None:
        """A folder that was no work folder before may hold the user's own files."""
        if not self.state.exists():
            for path in (self.path / "config.yaml", *outputs):
                if path.exists():
                    raise UserError(f"{path} was not made by a recipe, and would be replaced; choose another --work")

    def name(self, call: Call) -> str:
        """A call is known by its first output."""
        return str(call.outputs[0].relative_to(self.path))

    def _build_record(self, call: Call, key: str, files: list[Path], stagings: list[Staging]) -> CompletionRecord:
        states = {}
        for file in files:
            name, draft = str(file.relative_to(self.path)), find(file, stagings)
            status = draft.stat()
            states[name] = FileState(status.st_size, status.st_mtime_ns, self.fingerprints.of_file(name, draft))
        return CompletionRecord(key, states, self.release, call.step.recorded_name, call.step.result_version)

    def _is_intact(self, name: str, recorded: FileState) -> bool:
        """Users may edit text and swap weights, and later steps then follow."""
        if not (path := self.path / name).exists():
            return False
        status = path.stat()
        if status.st_size != recorded.size:
            edited = status.st_mtime_ns != recorded.mtime_ns  # A power failure leaves the time unchanged.
            return edited and path.suffix not in _BINARY
        if path.suffix == ".ark":
            return self.fingerprints.of_file(name, path) == recorded.digest
        return True

    def _get_pending_path(self, call: Call) -> Path:
        return self._get_record_path(call.outputs[0]).with_suffix(".pending")

    def _get_record_path(self, output: Path) -> Path:
        return self.state / f"{quote(str(output.relative_to(self.path)), safe='')}.record"


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of Python, sv and the libraries that most affect results."""
    libraries = {name: version(name) for name in _RECORDED_VERSIONS}
    return {"python": platform.python_version(), "sv": __version__, **libraries}
