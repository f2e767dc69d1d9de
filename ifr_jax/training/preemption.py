"""SIGTERM, SIGHUP and Ctrl-C, as a request to save and stop that all hosts meet after the same step."""

import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils

# JAX's hosts agree on the highest count so far plus one, so it must neither skip nor start again.
_questions = itertools.count()


class Preempted(SystemExit):
    """Training was asked to stop, and has saved a checkpoint. Uncaught, it ends the program with status 143."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


@contextlib.contextmanager
def watch_for_stop() -> Iterator[Callable[[], bool]]:
    """Gives a function to call once after each step, which says whether to stop there."""
    received, several = threading.Event(), jax.distributed.is_initialized()
    # With several hosts JAX has taken SIGTERM over. A signal that is ignored, as SIGHUP is under nohup, stays so.
    watched = [signal.SIGINT, signal.SIGHUP] if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.getsignal(number) for number in watched if signal.getsignal(number) != signal.SIG_IGN}
    if watched and not several:
        before[signal.SIGTERM] = signal.getsignal(signal.SIGTERM)

    def ask_to_stop(number: int, _: object) -> None:
        received.set()
        if several:
            os.kill(os.getpid(), signal.SIGTERM)
        if number == signal.SIGINT:
            signal.signal(number, before[signal.SIGINT])
            with contextlib.suppress(OSError):  # not by logging, which this handler may have interrupted
                os.write(2, b"\nSaving a checkpoint after this step. Ctrl-C again ends at once, without it.\n")

    with contextlib.ExitStack() as stack:
        for number in before:
            stack.callback(signal.signal, number, signal.signal(number, ask_to_stop))
        yield (lambda: multihost_utils.reached_preemption_sync_point(next(_questions))) if several else received.is_set
