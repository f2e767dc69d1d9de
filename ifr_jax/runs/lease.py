"""A lock for object stores, which have none: a small object that its holder keeps rewriting.

Each write is conditional on the version last seen, so only one job can win. No two machines' clocks are compared.
"""

import contextlib
import logging
import threading
import time
import uuid
from typing import Self

import tensorstore

from ifr_jax.errors import Outage, UserError

_KEY = ".lease"
_RENEWALS = 6  # in the time that it takes to lapse

_log = logging.getLogger(__name__)


class Lease:
    """Held within `with`. If its holder dies, the next job takes over after `seconds`."""

    def __init__(self, folder: str, seconds: float = 60) -> None:
        self._folder, self._seconds = folder, seconds
        self._holder, self._version, self._renewed = uuid.uuid4().bytes, b"", 0.0
        self._writing, self._done = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        try:
            self._store = tensorstore.KvStore.open(f"{self._folder}/").result()
            self._version = self._wait_until_free()
        except UserError:
            raise
        except ValueError as error:
            raise UserError(f"{self._folder} cannot be reached ({str(error)[:200]}): check path and access") from None
        self.confirm()
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        with contextlib.suppress(UserError):  # it will lapse, or is another job's already
            self._write(None)

    def confirm(self) -> None:
        """Call before writing: a job that was suspended or cut off may have lost the lease."""
        if time.time() - self._renewed > self._seconds / 2:
            self._renew()

    def _wait_until_free(self) -> bytes:
        first = latest = self._store.read(_KEY).result()
        if first.value:
            _log.info("Waiting up to %d s to see whether the last job on %s is alive.", self._seconds, self._folder)
        for _ in range(4 * _RENEWALS):
            if not latest.value:
                break
            time.sleep(self._seconds / (4 * _RENEWALS))
            latest = self._store.read(_KEY).result()
            if latest.value not in (b"", first.value):
                raise taken(self._folder)
        return latest.stamp.generation

    def _keep(self) -> None:
        while not self._done.wait(self._seconds / _RENEWALS):
            with contextlib.suppress(UserError):  # `confirm` reports it, if it lasts
                self._renew()

    def _renew(self) -> None:
        self._write(self._holder + uuid.uuid4().bytes)

    def _write(self, value: bytes | None) -> None:
        with self._writing:
            began = time.time()
            try:
                version = self._store.write(_KEY, value, if_equal=self._version).result().generation
                # A write whose answer was lost is sent again, and then meets a version that this job made.
                if not version and (found := self._store.read(_KEY).result()).value.startswith(self._holder):
                    version = self._store.write(_KEY, value, if_equal=found.stamp.generation).result().generation
            except ValueError as error:
                kind = Outage if self._renewed else UserError  # access that has worked once is not at fault
                raise kind(f"{self._folder} cannot be written ({str(error)[:200]}): check access") from None
            if not version:
                raise taken(self._folder)
            self._version, self._renewed = version, began


def taken(folder: str) -> UserError:
    return UserError(f"another job is writing to {folder}: stop it, or choose another --out")
