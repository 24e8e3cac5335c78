"""Running `sv` commands in process."""

import io
import shlex
from contextlib import redirect_stdout

from sv.runner.cli import main


def run_command(command):
    """Run `sv COMMAND` and return its standard output."""
    with redirect_stdout(io.StringIO()) as stdout:
        main(shlex.split(command))
    return stdout.getvalue()


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
