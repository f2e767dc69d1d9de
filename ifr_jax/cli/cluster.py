"""The options that make `ifr train` one host of several."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Iterator
from typing import Annotated

from typer import Option

from ifr_jax import process
from ifr_jax.errors import Outage, UserError, exit_status

CoordinatorOption = Annotated[
    str | None, Option(metavar="HOST:PORT", envvar="IFR_COORDINATOR", help="Several hosts: where host 0 listens.")
]
HostsOption = Annotated[int | None, Option(metavar="N", min=1, envvar="IFR_HOSTS", help="How many hosts there are.")]
HostOption = Annotated[int | None, Option(metavar="I", min=0, envvar="IFR_HOST", help="Which this one is, from 0.")]
ClusterFlag = Annotated[bool, Option("--cluster", help="Let JAX find those three, as on a TPU pod.")]

_PARTING_SECONDS = 15


@contextlib.contextmanager
def joined(coordinator: str | None, count: int | None, host: int | None, detect: bool) -> Iterator[None]:
    import jax

    from ifr_jax import hosts

    process.cache_only_if_shared()
    if detect and (coordinator, count, host) == (None, None, None):
        hosts.join_detected()
    elif coordinator and count and host is not None and not detect:
        hosts.join(coordinator, count, host)
    else:
        raise UserError("give either --cluster, or all of --coordinator, --hosts and --host")
    # Gloo and NCCL print to standard output, which is kept for the result.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if not hosts.is_first():
        logging.getLogger("ifr_jax").setLevel(logging.ERROR)
    try:
        yield
    except (jax.errors.JaxRuntimeError, KeyboardInterrupt) as error:
        _exit_soon(Outage.status)
        cause = str(error).partition("\n")[0][:300] or "interrupted"
        raise Outage(f"{cause}\nIf a host was lost, the same command on every host resumes the run.") from None
    except Exception as error:
        _exit_soon(exit_status(error))
        raise


def _exit_soon(status: int) -> None:
    """JAX waits at exit for the other hosts, which may be dead, or waiting for this one in a step."""
    timer = threading.Timer(_PARTING_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
