"""Results as a table."""

from collections.abc import Mapping, Sequence
from typing import Any


def result_rows(results: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """A heading, then one row for each result. The first two columns are names."""
    rows = []
    for result in results:
        row = {"system": result["system"], "trials": result["trials"], "EER %": f"{result['eer']:.3f}"}
        if "eer_interval" in result:
            row["95% interval"] = "{:.2f}-{:.2f}".format(*result["eer_interval"])
        row |= {f"minDCF {cost}": f"{value:.4f}" for cost, value in result["min_dcf"].items()}
        cost, actual = next(iter(result["act_dcf"].items()))
        row |= {
            f"actDCF {cost}": f"{actual:.4f}",
            "Cllr": f"{result['cllr']:.3f}",
            "minCllr": f"{result['min_cllr']:.3f}",
        }
        rows.append(row)
    heading = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
    return [heading, *([row.get(name, "") for name in heading] for row in rows)]


def text_table(results: Sequence[Mapping[str, Any]]) -> str:
    """The table, followed by any notes on the data."""
    rows = result_rows(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(cell.ljust(widths[i]) if i < 2 else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in rows
    ]
    return "\n".join([*lines, *dict.fromkeys(result["note"] for result in results if "note" in result)])
