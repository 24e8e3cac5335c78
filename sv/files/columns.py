"""Text tables of millions of lines, parsed into columns a block at a time."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from sv.errors import UserError
from sv.files.text import NO_ROW, decode, read_blocks

LINE = "line"
BLOCK_BYTES = 1 << 25


def read_columns(path: Path, widths: Sequence[int], expected: str) -> Iterator[pl.DataFrame]:
    """Blocks with string columns "0", "1", ... and the line numbers. All rows have the same one of `widths`."""
    first_line, empty = 1, True
    for block in read_blocks(path, BLOCK_BYTES):
        frame = _parse_tidy(block, widths)
        if frame is None:
            frame, lines = _parse_any(block, widths, first_line, path, expected), block.count(b"\n")
        else:
            frame, lines = frame.with_row_index(LINE, first_line), frame.height
        first_line += lines
        if frame.height:
            widths, empty = [frame.width - 1], False
            yield frame
    if empty:
        raise UserError(f"{path}: the file is empty; expected {expected}")


def _parse_any(block: bytes, widths: Sequence[int], first_line: int, path: Path, expected: str) -> pl.DataFrame:
    lines = pl.Series("text", [decode(block, path)]).str.split("\n").explode().str.strip_chars().to_frame()
    lines = lines.with_row_index(LINE, first_line).filter(~pl.col("text").str.contains(NO_ROW))
    if lines.is_empty():
        return lines
    fields = lines["text"].str.extract_all(_field_pattern(lines["text"][lines.height // 2], widths))
    counts = fields.list.len()
    width = counts[-1] if counts[-1] in widths else counts[0] if counts[0] in widths else widths[0]
    if (odd := (counts != width).arg_true()).len():
        number, line = lines.row(odd[0])
        raise UserError(f"{path}, line {number}: expected {expected}, found {line[:80]!r}")
    columns = {str(i): fields.list.get(i).str.replace(r'^"(.+)"$', "$1") for i in range(width)}
    return pl.DataFrame({LINE: lines[LINE], **columns})


def _field_pattern(sample: str, widths: Sequence[int]) -> str:
    """Commas and semicolons separate fields only where they give a right number of them."""
    for separator in ",;":
        pattern = rf"[^\s{separator}]+"
        if sample.rstrip(separator).count(separator) + 1 == len(re.findall(pattern, sample)) in widths:
            return pattern
    return r"\S+"


def _parse_tidy(block: bytes, widths: Sequence[int]) -> pl.DataFrame | None:
    """The fast path, for text as programs write it: single spaces or single tabs, and no blank lines or comments."""
    first = block[:4096].partition(b"\n")[0]
    separator, other = ("\t", " ") if b"\t" in first else (" ", "\t")
    width = first.count(separator.encode()) + 1
    if width not in widths or re.search(rb'[,;"]|\r.', first) or other.encode() in block:
        return None
    schema = {str(i): pl.String for i in range(width)}
    try:
        frame = pl.read_csv(block, separator=separator, has_header=False, quote_char=None, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    commented = b"#" in block and (frame["0"].str.strip_chars("#") == "").any()
    return None if commented or any(frame.null_count().row(0)) else frame
