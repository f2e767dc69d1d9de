"""A streaming, ordered map on all cores. Decoding, warping and encoding release the GIL, so threads do."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from ifr_jax import process

In = TypeVar("In")
Out = TypeVar("Out")


def parallel_map(function: Callable[[In], Out], items: Iterable[In], at_once: int = 32) -> Generator[Out]:
    """As `map`, a bounded number of items ahead of the consumer. A thread takes `at_once` of them."""
    cores = process.cores()
    remaining = iter(items)
    pending: deque[Future[list[Out]]] = deque()
    pool = ThreadPoolExecutor(cores)
    try:
        while chunk := list(islice(remaining, at_once)):
            pending.append(pool.submit(list, map(function, chunk)))
            if len(pending) > 2 * cores:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
