"""Settings for a whole process. The command line applies them; importing the library does not."""

import contextlib
import ctypes
import importlib.util
import os
import platform
import re
import signal
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

from ifr_jax.cache import cache_folder

# Each step frees its working memory, and the page faults of getting it back can double a CPU's time. So glibc is
# to keep small blocks, and to map large ones in huge pages. If it kept those too, its heap would grow by a step's
# whole block, again and again.
_ALLOCATOR = "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456:glibc.malloc.hugetlb=1"
_CPU_FLAGS = "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED --xla_cpu_prefer_vector_width=512"
# Each core has its own device; and a job that is suspended for a minute must not die waiting for the others.
_CORE_FLAGS = (
    "--xla_disable_hlo_passes=cpu-parallel-task-assigner --xla_cpu_collective_call_terminate_timeout_seconds=2000000"
)
_FLAGS_CHECKED_BEFORE = (0, 13)  # XLA aborts on a flag that it no longer knows
_UNREADABLE_ENTRY = r"Error reading persistent compilation cache entry for '([\w.-]+)'"  # JAX's warning
_MAX_CORE_DEVICES, _LEAST_FACES_A_CORE = 8, 4


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_only() -> bool:
    """Whether JAX will run on the CPU, found without starting it."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        return platforms == "cpu"
    return not any(importlib.util.find_spec(plugin) for plugin in ("jax_plugins", "libtpu"))


def restart_with_tuned_allocator() -> None:
    """Runs this program again with glibc's allocator tuned, which it reads only at start-up."""
    if "GLIBC_TUNABLES" not in os.environ and _has_glibc() and cpu_only():
        tuned = os.environ | {"GLIBC_TUNABLES": _ALLOCATOR}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], tuned)


def cache_compilations() -> None:
    """Keeps compiled programs on disk, unless JAX's own variables say otherwise. Call before importing JAX."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder("compiled")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("always", _UNREADABLE_ENTRY)
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if not _drop_unreadable_entries(str(message)):
            show(message, *arguments, **options)

    warnings.showwarning = mend_or_show


def _drop_unreadable_entries(warning: str) -> bool:
    """JAX goes on to compile, but never replaces an entry. It names only the function, so all of that one's go."""
    if not (function := re.match(_UNREADABLE_ENTRY, warning)):
        return False
    entries = list(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{function[1]}-*-cache"))
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)


def end_on_second_interrupt() -> None:
    """Python's own handlers wait for a compilation or a save to return, so a thread counts the Ctrl-Cs."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def count() -> None:
        interrupts = 0
        while interrupts < 2:
            interrupts += os.read(signals, 16).count(signal.SIGINT)
        os._exit(128 + signal.SIGINT)

    threading.Thread(target=count, daemon=True).start()


def cache_only_if_shared() -> None:
    """For several hosts: turns our cache off on accelerators, unless the user has chosen its folder.

    Only the first host writes it. It would then skip a compilation that the others wait for it to take part in.
    """
    import jax

    if not cpu_only() and os.environ.get("JAX_COMPILATION_CACHE_DIR") == str(cache_folder("compiled")):
        jax.config.update("jax_enable_compilation_cache", False)


def tune_cpu(batch_size: int | None = None, multiple: int = 1) -> None:
    """Gives each of a few cores its own share of a batch, which beats sharing out each small operation.

    Call before JAX starts its devices. It does nothing on an accelerator, or if the user has set XLA's flags or the
    number of devices. Each share must be a `multiple` of so many faces.
    """
    import jax

    chosen = "XLA_FLAGS" in os.environ or jax.config.values["jax_num_cpu_devices"] > 0
    if chosen or not cpu_only() or jax.__version_info__ >= _FLAGS_CHECKED_BEFORE:
        return
    os.environ["XLA_FLAGS"] = _CPU_FLAGS
    if _has_glibc():
        jax.monitoring.register_event_duration_secs_listener(_return_compilers_memory)
    count = cores()
    fits = batch_size is None or (batch_size % (count * multiple) == 0 and batch_size // count >= _LEAST_FACES_A_CORE)
    if 1 < count <= _MAX_CORE_DEVICES and fits:
        with contextlib.suppress(RuntimeError):  # JAX has started already, and keeps the devices that it has
            jax.config.update("jax_num_cpu_devices", count)
            os.environ["XLA_FLAGS"] += f" {_CORE_FLAGS}"


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def _return_compilers_memory(event: str, duration_secs: float, **kwargs: str | int) -> None:
    """Compiling a step leaves half a gigabyte of freed memory behind."""
    if event.endswith("backend_compile_duration") and duration_secs > 1:
        ctypes.CDLL(None).malloc_trim(0)
