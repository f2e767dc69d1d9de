"""Watches the steps go by. It waits for the device only when asked for figures."""

import math
import time
from collections.abc import Iterator
from typing import TypeVar

import jax

from ifr_jax.errors import UserError
from ifr_jax.training.objective import Terms

T = TypeVar("T")


class DivergedError(UserError):
    """The loss or its gradient is no longer finite."""


class Monitor:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._pending: dict[int, Terms] = {}
        self.restart_clock()

    def restart_clock(self) -> None:
        self._began, self._waited = time.perf_counter(), 0.0

    def timed(self, batches: Iterator[T]) -> Iterator[T]:
        """`batches`, noting how long each is waited for."""
        while True:
            began = time.perf_counter()
            batch = next(batches)
            self._waited += time.perf_counter() - began
            yield batch

    def record(self, step: int, metrics: Terms) -> None:
        self._pending[step] = metrics

    def figures(self) -> dict[str, float]:
        """The last step's metrics and the speed since the last call, once every step since proves finite."""
        fetched, self._pending = jax.device_get(self._pending), {}
        seconds = time.perf_counter() - self._began
        for step, metrics in fetched.items():
            if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
                raise DivergedError(
                    f"the loss is not finite at step {step} (NaN or infinity in {', '.join(broken)}). Earlier "
                    "checkpoints are intact. Lower optimizer.rate, or warm up with optimizer.warmup_steps, in a new run"
                )
        speed = {"faces_per_second": len(fetched) * self._batch_size / seconds, "data_wait": self._waited / seconds}
        return {name: float(value) for name, value in fetched[max(fetched)].items()} | speed
