"""Batch norm and its activation as one function, whose gradient takes two passes over the maps and stores none."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ifr_jax.kernels.precision import widen

EPSILON = 1e-5

Normalised = tuple[jax.Array, jax.Array, jax.Array]


class Learned(NamedTuple):
    """One value of each for a channel."""

    scale: jax.Array
    bias: jax.Array
    slope: jax.Array | None = None  # of a PReLU below zero, if one follows


def normalise(x: jax.Array, mean: jax.Array, variance: jax.Array, learned: Learned, elu: bool) -> jax.Array:
    y = _affine(x, mean, variance, learned)
    if learned.slope is not None:
        y = prelu_activation(y, learned.slope)
    return (elu_activation(y) if elu else y).astype(x.dtype)


# Under `jit` these keep their names in a trace, so that export can write each as one ONNX operator.
@jax.jit
def prelu_activation(x: jax.Array, slope: jax.Array) -> jax.Array:
    return jnp.where(x > 0, x, slope * x)


@jax.jit
def elu_activation(x: jax.Array) -> jax.Array:
    return jax.nn.elu(x)


def _affine(x: jax.Array, mean: jax.Array, variance: jax.Array, learned: Learned) -> jax.Array:
    return (widen(x) - mean) * (learned.scale * lax.rsqrt(variance + EPSILON)) + learned.bias


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def normalise_batch(x: jax.Array, learned: Learned, elu: bool, axis_name: str | None) -> Normalised:
    """`normalise` by the statistics of the batch on all devices, then that mean and variance (no gradient)."""
    wide = widen(x)
    mean, mean_square = _over_devices((_channel_mean(wide), _channel_mean(jnp.square(wide))), axis_name)
    variance = jnp.maximum(mean_square - jnp.square(mean), 0)
    return normalise(x, mean, variance, learned, elu), mean, variance


def _forward(x: jax.Array, learned: Learned, elu: bool, axis_name: str | None) -> tuple[Normalised, tuple]:
    result = normalise_batch(x, learned, elu, axis_name)
    return result, (x, learned, *result)


def _backward(elu: bool, axis_name: str | None, saved: tuple, cotangents: Normalised) -> tuple[jax.Array, Learned]:
    x, learned, y, mean, variance = saved
    dy, dslope, count = widen(cotangents[0]), None, x.size // x.shape[-1]
    if elu:
        dy *= jnp.minimum(widen(y), 0) + 1
    gain = lax.rsqrt(variance + EPSILON)

    def affine_gradients(dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        dbias = _channel_mean(dy)
        return (_channel_mean(dy * widen(x)) - mean * dbias) * gain, dbias

    dscale, dbias = affine_gradients(dy)
    if learned.slope is not None:
        # A PReLU adds slope - 1 times its input's negative part. `y` cannot tell which that is: slopes have a sign.
        below, excess = jnp.where(_affine(x, mean, variance, learned) > 0, 0, dy), learned.slope - 1
        dscale_below, dbias_below = affine_gradients(below)
        dslope = (learned.scale * dscale_below + learned.bias * dbias_below) * count
        dy, dscale, dbias = dy + excess * below, dscale + excess * dscale_below, dbias + excess * dbias_below
    offset, trend = _over_devices((dbias, dscale), axis_name)
    dx = (dy - offset - (widen(x) - mean) * (gain * trend)) * (gain * learned.scale)
    return dx.astype(x.dtype), Learned(dscale * count, dbias * count, dslope)


normalise_batch.defvjp(_forward, _backward)


def _channel_mean(x: jax.Array) -> jax.Array:
    return x.mean(tuple(range(x.ndim - 1)))


def _over_devices(means: tuple[jax.Array, jax.Array], axis_name: str | None) -> jax.Array:
    """Stacked, so that a layer costs one collective."""
    stacked = jnp.stack(means)
    return stacked if axis_name is None else lax.pmean(stacked, axis_name)
