"""SIGTERM, as a request to save and stop that all hosts meet after the same step."""

import contextlib
import itertools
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
def watch_for_sigterm() -> Iterator[Callable[[], bool]]:
    """Gives a function to call once after each step, which says whether to stop there."""
    if jax.distributed.is_initialized():  # JAX has taken the signal over
        yield lambda: multihost_utils.reached_preemption_sync_point(next(_questions))
        return
    received = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # only it may handle signals
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: received.set()))
        yield received.is_set
