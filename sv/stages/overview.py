"""Tables that set systems side by side: by trial set, by microphone and by probe."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from sv.errors import UserError
from sv.settings import Many, Settings

Result = Mapping[str, Any]
Rows = list[list[str]]


class Tables(Settings):
    tables: Mapping[str, Many[str] | None] = Field({}, description="each title, and the systems to compare under it")


def probes_by_system(results: Sequence[Result]) -> dict[str, dict[str, Result]]:
    """Each system's rows, by factor. A factor that an earlier data dir has too is called FACTOR of DATA."""
    systems: dict[str, dict[str, Result]] = {}
    first: dict[str, str] = {}
    for result in results:
        rows, data = systems.setdefault(result["system"], {}), result.get("data", "")
        for factor, row in result["probes"].items():
            name = factor if first.setdefault(factor, data) == data else f"{factor} of {data}"
            if rows.setdefault(name, row) != row:
                raise UserError(f"{result['system']} has two probes of {factor} on {data}; give sv probe data=NAME")
    return systems


def overview(results: Sequence[Result], probes: Sequence[Result], settings: Tables) -> dict[str, Rows]:
    """By title. Tables with no rows are left out."""
    tables = {"probes: accuracy, %": _probe_table(probes)}
    for title, systems in settings.tables.items():
        if chosen := [result for name in systems or () for result in results if result["system"] == name]:
            cost = next(iter(chosen[0]["min_dcf"]))
            cells = {(each["system"], each["trials"]): _cell(each, cost) for each in chosen}
            tables[f"{title}: EER % / minDCF {cost}"] = _grid("system", cells)
    if studied := [result for result in results if "microphones" in result]:
        system, cost = studied[0]["system"], next(iter(studied[0]["min_dcf"]))
        cells = {
            (name, result["trials"]): "(poor) " * row["poor"] + _cell(row, cost)
            for result in studied
            for name, row in result["microphones"].items()
            if result["system"] == system
        }
        tables[f"microphones, with {system}: EER % / minDCF {cost}"] = _grid("microphone", cells)
    return {title: rows for title, rows in tables.items() if len(rows) > 1}


def as_text(tables: Mapping[str, Rows], note: str) -> str:
    lines = [note, ""] if note else []
    for title, rows in tables.items():
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines += [title, *("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows), ""]
    return "\n".join(lines)


def _cell(result: Result, cost: str) -> str:
    return (
        f"{result['eer']:.2f} / {result['min_dcf'][cost]:.3f}" if cost in result["min_dcf"] else f"{result['eer']:.2f}"
    )


def _probe_table(probes: Sequence[Result]) -> Rows:
    cells: dict[tuple[str, str], str] = {}
    for system, rows in probes_by_system(probes).items():
        for factor, row in rows.items():
            name = f"{factor} ({row['classes']} classes)"
            cells |= {(name, "chance"): f"{row['chance']:.1f}", (name, system): f"{row['accuracy']:.1f}"}
    return _grid("factor", cells)


def _grid(corner: str, cells: Mapping[tuple[str, str], str]) -> Rows:
    rows, columns = (dict.fromkeys(key[side] for key in cells) for side in (0, 1))
    return [[corner, *columns], *([row, *(cells.get((row, column), "") for column in columns)] for row in rows)]
