"""Computing something for every utterance, in shards, into archives and tables."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic import Field

from sv.errors import BadAudio, UserError, some
from sv.files.ark import write_entry
from sv.files.tables import Table, write_table
from sv.files.utterances import Utterance
from sv.settings import Settings, Share
from sv.stages.jobs import Jobs

log = logging.getLogger(__name__)

# An utterance's entries by table name. Those of NAME.scp are stored in NAME.SHARD.TAG.ark.
Entries = Mapping[str, np.ndarray | bytes | int | str]
Compute = Callable[[Utterance], Entries]


class Dropping(Settings):
    max_dropped: Share = Field(0.0, description="share of utterances that may be unusable and left out")


class DroppingSome(Settings):
    max_dropped: Share = Field(0.05, description="share of utterances that may be unusable and left out")


def compute_tables(
    prepare: Callable[[Sequence[Utterance]], Compute],
    utterances: Sequence[Utterance],
    out: Path,
    max_dropped: float,
    jobs: Jobs,
    startup: float = 0.3,
) -> dict[str, Table]:
    """The tables of the usable utterances. `prepare(shard)` runs once for each shard, where the shard runs."""

    def work(number: int, shard: Sequence[Utterance]) -> dict[str, Any]:
        return _write_shard(prepare(shard), shard, out, number)

    def redo(unless: Callable[[dict[str, Any]], bool]) -> None:
        for number, result in jobs.finished():
            if not unless(result):
                jobs.forget(number)
                for ark, _ in result["arks"].values():
                    (out / ark).unlink(missing_ok=True)

    redo(unless=lambda result: all(_size(out / ark) == size for ark, size in result["arks"].values()))
    tables: dict[str, Table] = defaultdict(dict)
    dropped: Table = {}
    with closing(jobs.map(work, utterances, out.name, startup)) as results:
        for result in results:
            for name, rows in result["tables"].items():
                prefix = f"{out.absolute() / result['arks'][name][0]}:" if name in result["arks"] else ""
                tables[name].update((key, f"{prefix}{value}") for key, value in rows.items())
            dropped |= result["dropped"]
            if len(dropped) > min(max_dropped * len(utterances), len(utterances) - 1):
                results.close()
                redo(unless=lambda result: not result["dropped"])  # The cause may be gone by the next run.
                limit = f"more than max_dropped={max_dropped:g} of the utterances are unusable"
                examples = some(f"{key} ({reason})" for key, reason in dropped.items())
                raise UserError(f"{limit if max_dropped else 'every utterance is needed, but not usable'}: {examples}")
    if dropped:
        write_table(out / "dropped", dropped)
        log.warning(f"left out {len(dropped)} unusable utterances; the file 'dropped' gives the reasons")
    return dict(tables)


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.exists() else None


def _write_shard(compute: Compute, shard: Sequence[Utterance], out: Path, number: int) -> dict[str, Any]:
    tables: dict[str, dict[str, int | str]] = defaultdict(dict)
    dropped: Table = {}
    files: dict[str, BinaryIO] = {}
    with ExitStack() as stack:
        for utterance in shard:
            try:
                entries = compute(utterance)
            except BadAudio as error:
                dropped[utterance.id] = " ".join(str(error).split())
                continue
            for name, value in entries.items():
                if not isinstance(value, int | str):
                    if name not in files:
                        files[name] = stack.enter_context((out / f".{name}.{number}").open("wb"))
                    value = write_entry(files[name], utterance.id, value)
                tables[name][utterance.id] = value
    arks = {}
    for name, file in files.items():
        ark = out / f"{name.removesuffix('.scp')}.{number}.{_tag(Path(file.name))}.ark"
        arks[name] = Path(file.name).replace(ark).name, _size(ark)
    return {"tables": tables, "dropped": dropped, "arks": arks}


def _tag(path: Path) -> str:
    """From a sample of the content, so that an scp from another run never finds this ark by its name."""
    content = np.memmap(path, np.uint8, "r")
    return f"{zlib.crc32(content[:4096].tobytes() + content[:: len(content) // 256 | 1].tobytes()):08x}"
