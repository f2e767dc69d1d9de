"""The training stream. A global batch is a function of (seed, step), and a host reads only its share."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import chain
from multiprocessing import resource_tracker
from weakref import WeakSet

import grain
import numpy as np

from ifr_jax.data.batch import Batch
from ifr_jax.data.prepared import Prepared
from ifr_jax.data.samplers import FaceSampler, PersonSampler, held_out_people
from ifr_jax.errors import UserError

_PREFETCH = 4  # batches
_open_streams: WeakSet[Generator[Batch]] = WeakSet()


def training_batches(
    data: Prepared,
    batch_size: int,
    *,
    seed: int,
    start: int = 0,
    host: int = 0,
    hosts: int = 1,
    workers: int = 0,
    min_faces: int = 1,
    faces_per_person: int = 1,
    held_out: float = 0.0,
) -> Generator[Batch]:
    """This host's contiguous share of the global batches of step `start` and on, without end.

    A thread reads ahead, or `workers` processes do; `close()` stops them. People with fewer than
    `min_faces` faces are left out, and so is the share `held_out`. With `faces_per_person` above 1, the global
    batch is runs of so many different faces of one person, and holds no person twice.
    """
    if batch_size % hosts or not 0 <= host < hosts:
        raise UserError(f"train.batch_size is {batch_size}: make it a multiple of the {hosts} hosts")
    shown = ~held_out_people(data, held_out)
    sampler = (
        PersonSampler(data, batch_size, seed, min_faces, shown, faces_per_person)
        if faces_per_person > 1
        else FaceSampler(data, batch_size, seed, min_faces, shown)
    )
    share = range(batch_size // hosts * host, batch_size // hosts * (host + 1))
    steps = grain.MapDataset.range(start, sys.maxsize // 2)
    batches = steps.map(lambda step: data.read(sampler.indices(step, share)))
    # More threads would only contend for the GIL.
    stream = batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=_PREFETCH))
    if workers:
        stream = stream.mp_prefetch(grain.MultiprocessingOptions(workers, per_worker_buffer_size=2), _serve_parent)
    generator = _closable(stream, workers)
    _open_streams.add(generator)
    return generator


def _serve_parent(_index: int, _workers: int) -> None:
    """A worker lives as long as its parent. Schedulers and terminals signal both, and the parent needs time to save."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_after, args=[multiprocessing.parent_process()], daemon=True).start()


def _exit_after(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os._exit(1)


@contextmanager
def _sigterm_held() -> Iterator[None]:
    """Workers that start meanwhile inherit this, which covers the seconds of their imports, before `_serve_parent`."""
    resource_tracker.ensure_running()  # starting it would let the signal through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _closable(stream: grain.IterDataset, workers: int) -> Generator[Batch]:
    with closing(stream.__iter__()) as batches:
        with _sigterm_held() if workers else nullcontext():
            first = next(batches)
        for batch in chain([first], batches):
            # A worker's arrays are in shared memory, which must not outlive the workers.
            yield Batch(*(np.require(array, requirements=["OWNDATA", "ENSUREARRAY"]) for array in batch))


@atexit.register
def _close_streams() -> None:
    """Grain's own clean-up fails noisily once the interpreter has begun to shut down."""
    for stream in list(_open_streams):
        with suppress(ValueError):  # another thread is inside it
            stream.close()
