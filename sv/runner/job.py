"""One process of a recipe's step that runs away from the recipe: ERROR_FILE WORK KEY COMMAND STEP WORDS..."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sv.errors import UserError
from sv.files.atomic import write_whole
from sv.runner.call import Call
from sv.runner.console import explain, is_lasting, log, logging_to, session
from sv.runner.step import Step, find_script
from sv.runner.work import WorkFolder


def main(error_file: str, work: str, key: str, command: str, name: str, *words: str) -> None:
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    with session(sys.stdout):
        try:
            call, folder = Step(find_script(name)).parse(words), WorkFolder(Path(work))
            if folder.state_of(call, key) == "done":  # An earlier try was killed only after its work.
                return
            built = folder.is_built(call, key)
            with _ranks(call) as rank:
                if not rank:
                    with logging_to(folder.log(call), command):
                        folder.execute(call, key)
                elif not built:
                    log.setLevel(logging.ERROR)
                    call.accompany(key)
        except Exception as error:
            if is_lasting(error):
                write_whole(Path(error_file), explain(error).encode())
            raise


def _die_with_launcher() -> None:
    """It holds our standard input open for as long as it lives."""
    os.read(0, 1)
    os._exit(1)


@contextmanager
def _ranks(call: Call) -> Iterator[int]:
    """Join the other processes, if torchrun started this one. Yields its rank."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield 0
        return
    import torch

    from sv.methods.networks.hardware import choose_device

    device, ranks = choose_device(call.arguments["settings"].training), int(os.environ["LOCAL_WORLD_SIZE"])
    if device.type == "cuda":
        if device.index is not None or ranks > torch.cuda.device_count():
            raise UserError(f"{ranks} ranks need a GPU each, and device=auto; there are {torch.cuda.device_count()}")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield torch.distributed.get_rank()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
