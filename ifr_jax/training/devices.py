"""The devices that a job runs on: that they are the ones meant, and that a step fits them."""

import importlib.util
import os
import pkgutil
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import entry_points

import jax

from ifr_jax.errors import UserError

_ON_THE_CPU = "To use the CPU, set JAX_PLATFORMS=cpu"
_NEEDS = {
    "cuda": "The `cuda` extra needs driver 580 or later (see `nvidia-smi`) and a GPU newer than the V100; for older "
    "ones install the `cuda12` extra in its place",
    "tpu": "Only one process at a time can hold a TPU",
}


def start_devices() -> list[jax.Device]:
    """All hosts' devices. JAX only logs an accelerator's plugin that fails, and would go on with the CPU."""
    try:
        devices = jax.devices()
    except RuntimeError as error:
        raise UserError(f"JAX cannot start its devices ({_one_line(error)}). {_ON_THE_CPU}") from None
    if devices[0].platform != "cpu" or jax.config.values["jax_platforms"] or not (plugins := installed_plugins()):
        return devices
    reasons = [f"{', '.join(plugins)} is installed, but JAX has found only the CPU"]
    for platform in (name for name in _NEEDS if name in " ".join(plugins)):
        try:
            jax.devices(platform)
        except RuntimeError as error:
            reasons += [_one_line(error), _NEEDS[platform]]
    raise UserError(". ".join([*reasons, _ON_THE_CPU]))


def installed_plugins() -> list[str]:
    """The modules that JAX would drive an accelerator with."""
    namespace = importlib.util.find_spec("jax_plugins")
    folders = list(namespace.submodule_search_locations or ()) if namespace else []
    found = {module.name for module in pkgutil.iter_modules(folders, "jax_plugins.")}
    found |= {entry.value for entry in entry_points(group="jax_plugins")}
    return sorted(found | ({"libtpu"} if importlib.util.find_spec("libtpu") else set()))


def describe_devices(devices: Sequence[jax.Device]) -> str:
    """Such as "16 x NVIDIA H100 80GB HBM3 on 2 hosts"."""
    kinds = " and ".join(f"{count} x {kind}" for kind, count in Counter(d.device_kind for d in devices).items())
    hosts = len({device.process_index for device in devices})
    return f"{kinds} on {hosts} hosts" if hosts > 1 else kinds


def memory_limit() -> int | None:
    """The bytes that each device may use, if it says. A CPU's devices share the machine's."""
    devices = jax.local_devices()
    if devices[0].platform == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // len(devices)
    return min((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices) or None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400].rstrip(".")
