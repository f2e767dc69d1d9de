"""One convolution for every platform. Accelerators keep XLA's; float32 on a CPU takes faster routes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.kernels import depthwise, patches, winograd
from ifr_jax.kernels.depthwise import Padding
from ifr_jax.kernels.products import summed_products

_WINOGRAD_CHANNELS = 32  # below this the transforms cost more than the products that they save
_MOST_TAPS = 64  # a depthwise kernel is unrolled over them

Gradients = tuple[jax.Array, jax.Array]


class Window(NamedTuple):
    """How a kernel moves over its input."""

    stride: int = 1
    padding: Padding = ((0, 0), (0, 0))
    dilation: int = 1


@functools.partial(jax.jit, static_argnums=(2, 3))
def convolve(x: jax.Array, kernel: jax.Array, window: Window, reverse_only: bool = False) -> jax.Array:
    """`x` (N, H, W, in) under `kernel` (height, width, in / groups, out).

    With `reverse_only` its gradient is written by hand: faster on a CPU, but `jax.jvp` cannot take it.
    """
    if jax.export.is_symbolic_dim(x.shape[0]):  # an export: the routes below cut the batch into pieces
        return _direct(x, kernel, window)
    if kernel.shape[:3] == x.shape[1:] and window == Window():  # a dense layer
        return (x.reshape(len(x), -1) @ kernel.reshape(-1, kernel.shape[-1]))[:, None, None]
    if x.dtype != jnp.float32:
        return _direct(x, kernel, window)
    return (_with_gradients if reverse_only else _float32)(x, kernel, window)


def _direct(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    if _route(x, kernel, window) == "pointwise":
        return x[:, :: window.stride, :: window.stride] @ kernel[0, 0]
    return lax.conv_general_dilated(
        x,
        kernel,
        (window.stride,) * 2,
        window.padding,
        rhs_dilation=(window.dilation,) * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def _route(x: jax.Array, kernel: jax.Array, window: Window) -> str | None:
    height, width, inputs, outputs = kernel.shape
    if window.dilation > 1 or jax.export.is_symbolic_dim(x.shape[0]):
        return None
    if inputs < x.shape[-1]:
        return "depthwise" if inputs == 1 and outputs == x.shape[-1] and height * width <= _MOST_TAPS else None
    if (height, width, window.padding) == (1, 1, ((0, 0), (0, 0))):
        return "pointwise"
    if (height, width, window.padding) == (3, 3, ((1, 1), (1, 1))):
        return "winograd" if window.stride == 1 and min(inputs, outputs) >= _WINOGRAD_CHANNELS else "patches"
    return None


def _float32(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    direct = functools.partial(_direct, window=window)
    match _route(x, kernel, window):
        case "winograd":
            return lax.platform_dependent(x, kernel, cpu=winograd.forward, default=direct)
        case "depthwise":
            shifted = functools.partial(depthwise.forward, stride=window.stride, padding=window.padding)
            return lax.platform_dependent(x, kernel, cpu=shifted, default=direct)
    return direct(x, kernel)


def _backward(window: Window, saved: tuple[jax.Array, jax.Array], dy: jax.Array) -> Gradients:
    def direct(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> Gradients:
        return jax.vjp(functools.partial(_direct, window=window), x, kernel)[1](dy)

    def pointwise(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> Gradients:
        rows = (array.reshape(-1, array.shape[-1]) for array in (x[:, :: window.stride, :: window.stride], dy))
        return direct(x, kernel, dy)[0], summed_products(*rows)[None, None]

    routes: dict = {
        "winograd": winograd.backward,
        "patches": functools.partial(patches.backward, stride=window.stride),
        "depthwise": functools.partial(depthwise.backward, stride=window.stride, padding=window.padding),
        "pointwise": pointwise,
    }
    return lax.platform_dependent(*saved, dy, cpu=routes.get(_route(*saved, window), direct), default=direct)


_with_gradients = jax.custom_vjp(_float32, nondiff_argnums=(2,))
_with_gradients.defvjp(lambda x, kernel, window: (_float32(x, kernel, window), (x, kernel)), _backward)
