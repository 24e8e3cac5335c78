#!/usr/bin/env python3
from sv.runner.step import Input, OutputFile, run
from sv.stages.overview import Tables, as_text, overview, probes_by_system

RESULT_VERSION = 1


def main(
    evaluations: list[Input],
    results_json: OutputFile,
    report_html: OutputFile,
    tables_txt: OutputFile,
    settings: Tables,
    *,
    probes: list[Input] | None = None,
    models: list[Input] | None = None,
    note: str = "",
) -> None:
    """Like sv report, with tables of chosen systems, of the microphones, and of --probes (from sv probe)."""
    from sv.stages.report import read_result, write_results  # Importing matplotlib takes half a second.

    results = [read_result(path) for path in evaluations]
    probed = [read_result(path, "probes", "sv probe") for path in probes or []]
    for system, rows in probes_by_system(probed).items():  # They join their system's row for its first trial set.
        next((result for result in results if result["system"] == system), {})["probes"] = rows
    tables = overview(results, probed, settings)
    write_results(results, tables, models or [], results_json, report_html, note)
    tables_txt.write_text(as_text(tables, note), "utf-8")


if __name__ == "__main__":
    run(main)
