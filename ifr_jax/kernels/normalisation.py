"""Batch norm and its activation as one function, whose gradient takes two passes over the maps and stores none."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ifr_jax.kernels.precision import widen

EPSILON = 1e-5

Normalised = tuple[jax.Array, jax.Array, jax.Array]


class Learned(NamedTuple):
    """One value of each for a channel."""

    scale: jax.Array
    bias: jax.Array
    slope: jax.Array | None = None  # of a PReLU below zero, if one follows


class Groups(NamedTuple):
    """Runs of faces of the global batch. A device has its faces, then any twins, which join their faces' groups."""

    size: int  # faces in a group
    faces: int  # on each device; one of the two is a multiple of the other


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


def normalise_batch(
    x: jax.Array, learned: Learned, elu: bool, axis_name: str | None, groups: Groups | None, reverse_only: bool
) -> Normalised:
    """`normalise` by the statistics of the batch on all devices, or of each of the `groups`.

    Then come that mean and variance, averaged over this device's groups. With `reverse_only` they have no gradient,
    and the maps' is written by hand.
    """
    function = _with_gradients if reverse_only else _by_statistics
    if groups is None:
        return function(x, learned, elu, _Sharing(axis_name))
    if groups.size >= groups.faces:
        devices = groups.size // groups.faces
        return function(x, learned, elu, _Sharing(axis_name if devices > 1 else None, devices))
    apart = x.reshape(len(x) // groups.faces, groups.faces // groups.size, -1, x.shape[-1])
    y, mean, variance = function(apart, learned, elu, _Sharing(None, apart=True))
    return y.reshape(x.shape), mean.mean((0, 1)), variance.mean((0, 1))


class _Sharing(NamedTuple):
    """What statistics are taken over."""

    axis_name: str | None
    devices: int | None = None  # so many in a row, or all
    apart: bool = False  # the maps are (branches, groups, positions, channels), and each group has its own

    def mean(self, x: jax.Array) -> jax.Array:
        """Of each channel, on this device."""
        return x.mean((0, 2))[:, None] if self.apart else x.mean(tuple(range(x.ndim - 1)))

    def total(self, means: jax.Array, x: jax.Array) -> jax.Array:
        """Each channel's sum over all of this device's `x`, from its `means`."""
        return (means.mean((0, 1)) if self.apart else means) * (x.size // x.shape[-1])

    def over_devices(self, *means: jax.Array) -> jax.Array:
        """Stacked, so that a layer costs one collective."""
        stacked = jnp.stack(means)
        if self.axis_name is None:
            return stacked
        rows = np.arange(lax.axis_size(self.axis_name)).reshape(-1, self.devices).tolist() if self.devices else None
        return lax.pmean(stacked, self.axis_name, axis_index_groups=rows)


def _by_statistics(x: jax.Array, learned: Learned, elu: bool, sharing: _Sharing) -> Normalised:
    wide = widen(x)
    mean, mean_square = sharing.over_devices(sharing.mean(wide), sharing.mean(jnp.square(wide)))
    variance = jnp.maximum(mean_square - jnp.square(mean), 0)
    return normalise(x, mean, variance, learned, elu), mean, variance


def _forward(x: jax.Array, learned: Learned, elu: bool, sharing: _Sharing) -> tuple[Normalised, tuple]:
    result = _with_gradients(x, learned, elu, sharing)
    return result, (x, learned, *result)


def _backward(elu: bool, sharing: _Sharing, saved: tuple, cotangents: Normalised) -> tuple[jax.Array, Learned]:
    x, learned, y, mean, variance = saved
    dy, dslope = widen(cotangents[0]), None
    if elu:
        dy *= jnp.minimum(widen(y), 0) + 1
    gain = lax.rsqrt(variance + EPSILON)

    def affine_gradients(dy: jax.Array) -> tuple[jax.Array, jax.Array]:
        dbias = sharing.mean(dy)
        return (sharing.mean(dy * widen(x)) - mean * dbias) * gain, dbias

    dscale, dbias = affine_gradients(dy)
    if learned.slope is not None:
        # A PReLU adds slope - 1 times its input's negative part. `y` cannot tell which that is: slopes have a sign.
        below, excess = jnp.where(_affine(x, mean, variance, learned) > 0, 0, dy), learned.slope - 1
        dscale_below, dbias_below = affine_gradients(below)
        dslope = sharing.total(learned.scale * dscale_below + learned.bias * dbias_below, x)
        dy, dscale, dbias = dy + excess * below, dscale + excess * dscale_below, dbias + excess * dbias_below
    offset, trend = sharing.over_devices(dbias, dscale)
    dx = (dy - offset - (widen(x) - mean) * (gain * trend)) * (gain * learned.scale)
    return dx.astype(x.dtype), Learned(sharing.total(dscale, x), sharing.total(dbias, x), dslope)


_with_gradients = jax.custom_vjp(_by_statistics, nondiff_argnums=(2, 3))
_with_gradients.defvjp(_forward, _backward)
