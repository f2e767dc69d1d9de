"""Several devices, and an accelerator's code, on this CPU."""

import contextlib

import jax
import pytest


def devices(count):
    """A slice would silently give fewer, and the test would compare one device with one."""
    assert jax.device_count() >= count, f"this test needs {count} devices, and JAX has {jax.device_count()}"
    return jax.devices()[:count]


@contextlib.contextmanager
def as_accelerator():
    """What is traced meanwhile takes the routes of a GPU or a TPU."""
    jax.clear_caches()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
            yield
    finally:
        jax.clear_caches()
