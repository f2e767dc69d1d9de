"""One convolution for every platform. Accelerators keep XLA's; float32 on a CPU takes faster routes."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.kernels import patches, winograd

_WINOGRAD_CHANNELS = 32  # below this the transforms cost more than the products that they save


@functools.partial(jax.jit, static_argnums=2)
def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """Convolves `x` (N, H, W, in) with an odd `kernel` (size, size, in, out), padded by size // 2."""
    if jax.export.is_symbolic_dim(x.shape[0]):  # an export: the routes below cut the batch into pieces
        return _direct(x, kernel, stride)
    if len(kernel) == 1:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    if len(kernel) == 3 and x.dtype == jnp.float32:
        return _float32(x, kernel, stride)
    return _direct(x, kernel, stride)


def _direct(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _suits_winograd(kernel: jax.Array, stride: int) -> bool:
    return stride == 1 and min(kernel.shape[2:]) >= _WINOGRAD_CHANNELS


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _float32(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    direct = functools.partial(_direct, stride=stride)
    if _suits_winograd(kernel, stride):
        return lax.platform_dependent(x, kernel, cpu=winograd.forward, default=direct)
    return direct(x, kernel)


def _backward(stride: int, saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    def direct(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.vjp(functools.partial(_direct, stride=stride), x, kernel)[1](dy)

    by_patches = functools.partial(patches.backward, stride=stride)
    cpu = winograd.backward if _suits_winograd(saved[1], stride) else by_patches
    return lax.platform_dependent(*saved, dy, cpu=cpu, default=direct)


_float32.defvjp(lambda x, kernel, stride: (_float32(x, kernel, stride), (x, kernel)), _backward)
