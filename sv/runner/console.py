"""What every command shares: logging, settings on the command line, and errors without tracebacks."""

import argparse
import atexit
import errno
import gc
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from sv.errors import UserError
from sv.stages.workers import available_cores, reuse_freed_memory

log = logging.getLogger("sv")

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class _Console(logging.StreamHandler):
    def emit(self, record: logging.LogRecord) -> None:
        from sv.stages.progress import ProgressBar

        if record.levelno < logging.ERROR:  # `session` prints those.
            ProgressBar.write(self.format(record), self.stream)
            self.flush()


class _StepLog(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the step."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


def is_lasting(error: Exception) -> bool:
    """Whether trying again would be of no use."""
    passing = errno.ESTALE, errno.EIO, errno.ENOMEM
    return isinstance(error, UserError) or (isinstance(error, OSError) and error.errno not in passing)


def explain(error: Exception) -> str:
    for reason in _NO_ROOM:  # polars and safetensors give the words, but no errno.
        if isinstance(error, OSError) and reason in str(error):
            return f"cannot write {error.filename or 'the output'}: {reason}; make room, and give the same command"
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


@contextmanager
def session(stream: TextIO | None = None) -> Iterator[None]:
    """Wraps a whole command. It logs to standard error by default."""
    reuse_freed_memory()
    gc.set_threshold(100_000)  # By default, collections take a fifth of the time that imports do.
    handler = _Console(stream)
    handler.setLevel(logging.INFO)
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    except BrokenPipeError:
        sys.exit(141)
    except (UserError, OSError) as error:
        sys.exit(f"error: {explain(error)}")
    except BrokenExecutor:
        sys.exit("error: a job was killed, perhaps for lack of memory; try again, with fewer --jobs")
    except KeyboardInterrupt:
        print("interrupted; the same command (without --force) goes on from here", file=sys.stderr)
        sys.exit(130)
    finally:
        log.removeHandler(handler)


@atexit.register
def _skip_final_collection() -> None:
    """Shorten the exit by freezing all objects. triton needs the collection, or it reports its objects as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


@contextmanager
def logging_to(path: Path, command: str) -> Iterator[None]:
    """Add to a step's log, which starts with the command that repeats the step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.exists() and path.read_text("utf-8", "replace").startswith(f"{command}\n")):
        path.write_text(f"{command}\n", "utf-8")
    handler = _StepLog(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    try:
        yield
    except Exception as error:
        log.error(f"error: {error}")
        raise
    finally:
        log.removeHandler(handler)
        handler.close()


def add_conf_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--conf", action="append", default=[], metavar="FILE", help="YAML, a Kaldi .conf, or a name under conf/"
    )


def add_jobs_option(parser: argparse.ArgumentParser) -> None:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError
        return int(text)

    parser.add_argument("--jobs", type=positive, default=available_cores(), metavar="N", help="default: every core")


def split_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The other words, and the key=value ones. A path that looks like one can start with ./"""
    is_setting = re.compile(r"\w[\w.-]*=").match
    return [word for word in words if not is_setting(word)], [word for word in words if is_setting(word)]
