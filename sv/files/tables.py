"""Kaldi's text tables: a key, white space, and the rest of the line."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from sv.errors import UserError
from sv.files.headers import find_header
from sv.files.text import NO_ROW_MARKS, decode, numbered_rows, read_blocks

Table = dict[str, str]


def read_text(path: Path) -> str:
    return "".join(decode(block, path) for block in read_blocks(path, 1 << 20))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold data, stripped, with their numbers."""
    return numbered_rows(read_text(path).split("\n"), path)


def read_table(path: Path, *, single: bool = False, allow_empty: bool = False) -> Table:
    """With `single`, each value must be one word. With `allow_empty`, a key may stand alone."""
    text = read_text(path)
    lines = text.removesuffix("\n").split("\n")
    with suppress(ValueError):  # The usual table has two words on every line, and is read three times as fast.
        if not find_header(lines) and len(table := dict(map(str.split, lines))) == len(lines):
            marked = any(mark in text for mark in NO_ROW_MARKS)
            if not marked or all(key.strip(NO_ROW_MARKS) for key in table):
                return table
    table = {}
    for number, line in numbered_rows(lines, path):
        key, *rest = line.split(None, -1 if single else 1)
        if len(rest) > 1 or not (rest or allow_empty):
            raise UserError(
                f"{path}, line {number}: expected an id and one value, with white space between, found {line[:80]!r}"
            )
        if key in table:
            raise UserError(f"{path}, line {number}: the id {key} appears twice")
        table[key] = rest[0] if rest else ""
    return table


def read_ids(path: Path) -> set[str]:
    """The first word of each line, so that any table serves as a list of its keys. In a .csv, the first cell."""
    pattern = r'[^\s,;"]+' if path.suffix.lower() == ".csv" else r"\S+"
    return {word for _, line in read_lines(path) for word in re.findall(pattern, line)[:1]}


def write_table(path: Path, table: Mapping[str, object]) -> None:
    # Code point order is the byte order of UTF-8, which Kaldi expects.
    path.write_text("".join(f"{key} {table[key]}\n" for key in sorted(table)), encoding="utf-8")
