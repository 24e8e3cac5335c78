"""Progress bars. Import this module where a bar is needed, because tqdm slows a command's start."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    """A tqdm with a thread lock.

    From Python 3.14, tqdm's default process lock is a named semaphore. That starts a resource tracker process, which
    prints a warning if the command is killed.
    """


ProgressBar.set_lock(threading.RLock())
