"""Reading text as people save it."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from sv.errors import UserError
from sv.files.headers import find_header

MAX_LINE_BYTES = 1 << 24
NO_ROW = r"^[,;\s]*$|^#+(\s|$)"  # a spreadsheet's empty row, or a comment
NO_ROW_MARKS = "#,;"  # The first word of such a line has nothing else.


def read_blocks(path: Path, size: int) -> Iterator[bytes]:
    """Whole lines, about `size` bytes at a time. A binary file is refused without being read to its end."""
    with path.open("rb") as file:
        while block := file.read(size) + file.readline(MAX_LINE_BYTES + 1):
            if b"\0" in block:
                raise _not_text(path)
            start = 0
            while len(block) - start > MAX_LINE_BYTES:
                if not (start := block.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1):
                    raise UserError(f"{path}: a line is longer than {MAX_LINE_BYTES >> 20} MB")
            yield block


def decode(block: bytes, path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(block), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise _not_text(path) from None


def _not_text(path: Path) -> UserError:
    return UserError(f"{path}: not UTF-8 text; save it as UTF-8")


def numbered_rows(lines: Sequence[str], path: Path) -> Iterator[tuple[int, str]]:
    """The stripped lines with their numbers, without empty rows, comments and a header."""
    header, first = find_header(lines), True
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not (line[0] in NO_ROW_MARKS and re.match(NO_ROW, line)):
            if number != header:
                yield number, line
            elif not first:
                raise UserError(f"{path}, line {number}: a header must come first; remove the title above it")
            first = False
