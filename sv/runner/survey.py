"""A quick signature of a folder of a million files: it changes when any name, size or time does."""

import hashlib
import marshal
import os

from sv.stages.workers import available_cores

MANY_FOLDERS = 1000  # on one level; then several processes pay
MAX_PROCESSES = 8

Folder = tuple[str, tuple[tuple[int, int], ...]]  # its path, and the device and inode of each above it


def survey(root: str) -> str:
    level: list[Folder] = [(root, ())]
    marks = []
    while 0 < len(level) < MANY_FOLDERS:
        mark, level = _survey_level(level)
        marks.append(mark)
    if level:
        from loky import ProcessPoolExecutor

        with ProcessPoolExecutor(min(MAX_PROCESSES, available_cores())) as pool:
            marks += pool.map(_survey_all, [level[start : start + 100] for start in range(0, len(level), 100)])
    return hashlib.sha256(b"".join(marks)).hexdigest()


def _survey_all(level: list[Folder]) -> bytes:
    marks = b""
    while level:
        mark, level = _survey_level(level)
        marks += mark
    return marks


def _survey_level(level: list[Folder]) -> tuple[bytes, list[Folder]]:
    """A digest of these folders' own files, and the folders in them. It sees what `walk` sees."""
    found: list[object] = []
    below = []
    for path, above in level:
        descriptor = os.open(path, os.O_RDONLY)  # Names are looked up faster from here than from the root.
        try:
            own = os.fstat(descriptor)
            found.append(path)
            for entry in os.scandir(descriptor) if (own.st_dev, own.st_ino) not in above else ():
                if entry.name[0] == ".":
                    continue
                if entry.is_dir():
                    below.append((f"{path}/{entry.name}", (*above, (own.st_dev, own.st_ino))))
                elif entry.is_file():
                    status = entry.stat()
                    found += entry.name, status.st_size, status.st_mtime_ns
                else:
                    found.append(entry.name)
        finally:
            os.close(descriptor)
    return hashlib.sha256(marshal.dumps(found, 2)).digest(), below
