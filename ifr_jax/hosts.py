"""Several hosts that run one job. With a single host, nothing here touches the network or the devices.

Every host must make the same calls in the same order.
"""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ifr_jax.errors import Outage, UserError, exit_status

_SILENCE_SECONDS = 60  # a host that sends no heartbeat for so long counts as dead, and JAX ends the others

_log = logging.getLogger(__name__)


def join(coordinator: str, hosts: int, host: int) -> None:
    """Waits up to five minutes for all `hosts`. Host 0 listens at `coordinator`. Call before JAX starts its devices."""
    name, _, port = coordinator.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 2**16):
        raise UserError(f"the coordinator is {coordinator!r}: give host 0's address and a free port, as in node0:8476")
    if not 0 <= host < hosts:
        raise UserError(f"host {host} is not one of {hosts}: hosts count from 0")
    _log.info("Host %d of %d is joining at %s.", host, hosts, coordinator)
    loopback = name in ("localhost", "[::1]") or name.startswith("127.")
    jax.distributed.initialize(
        coordinator,
        hosts,
        host,
        cluster_detection_method="deactivate",  # detection may ask a cloud's metadata server
        coordinator_bind_address=coordinator if loopback else None,
        heartbeat_timeout_seconds=_SILENCE_SECONDS,
    )


def join_detected() -> None:
    """As `join`, on a TPU pod or another cluster that JAX can detect."""
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_SILENCE_SECONDS)
    except ValueError as error:
        raise UserError(f"JAX detects no cluster here ({error}): give --coordinator, --hosts and --host") from None


def is_first() -> bool:
    """Whether this is the host that writes the logs."""
    return jax.process_index() == 0


def exchange(value: Any) -> list[Any]:
    """Each host's `value`, which must suit JSON."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = text.ljust(max(4096, 1 << longest.bit_length()))  # few sizes, since each compiles
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for every host at the end, and raises one host's error on all of them.

    The block itself must not wait for other hosts after a point where only some could fail.
    """
    try:
        yield
    except Exception as error:
        exchange({"message": str(error), "mistake": exit_status(error) == UserError.status})
        raise
    for host, failure in enumerate(exchange(None)):
        if failure:
            raise (UserError if failure["mistake"] else Outage)(f"on host {host}: {failure['message']}")


def check_agreed(facts: Mapping[str, Any]) -> None:
    """Refuses to go on unless all hosts hold the same `facts`."""
    first, *others = exchange(facts)
    for host, other in enumerate(others, 1):
        names = [name for name in first | other if first.get(name) != other.get(name)]
        if found := [f"{name} is {first.get(name)} on host 0 and {other.get(name)} on host {host}" for name in names]:
            raise UserError(f"the hosts disagree: {'; '.join(found)}. Give all the same command, data and software")
