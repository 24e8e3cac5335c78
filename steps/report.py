#!/usr/bin/env python3

from sv.runner.step import Input, OutputFile, run

RESULT_VERSION = 1


def main(
    evaluations: list[Input],
    results_json: OutputFile,
    report_html: OutputFile,
    *,
    models: list[Input] | None = None,
    note: str = "",
) -> None:
    """Gather files from sv evaluate --save into a list and a page, with the training curves of --models."""
    from sv.stages.report import write_report  # Importing matplotlib takes half a second.

    write_report(evaluations, models or [], results_json, report_html, note)


if __name__ == "__main__":
    run(main)
