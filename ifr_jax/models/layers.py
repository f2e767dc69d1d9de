"""The tuned layers that every backbone shares. They compute in their input's type, with float32 weights."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from ifr_jax.kernels.convolution import Window, convolve
from ifr_jax.kernels.normalisation import Groups, Learned, normalise, normalise_batch

_MOMENTUM = 0.9


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Mode:
    """How a network is being run."""

    train: bool = False
    axis_name: str | None = None  # the device axis that batch statistics are taken over
    remat: bool = False  # recompute activations in the backward pass instead of storing them
    frozen: bool = False  # the backbone runs as in inference, and gets no gradient
    reverse_only: bool = False  # gradients written by hand: faster, but `jax.jvp` cannot take them
    groups: Groups | None = None  # batch statistics are each group's own


class Conv(nn.Module):
    """A convolution without bias, padded by size // 2."""

    features: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode = Mode()) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.truncated_normal(0.02), shape)
        window = Window(self.stride, ((self.size // 2,) * 2,) * 2)
        return convolve(x, kernel.astype(x.dtype), window, mode.reverse_only)


class BatchNorm(nn.Module):
    """Batch norm over the global batch or each of `mode.groups`, optionally fused with an ELU or a PReLU."""

    elu: bool = False
    prelu: bool = False
    fixed_scale: bool = False  # training leaves the scale as it is

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        channels = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        slope = self.param("slope", nn.initializers.constant(0.25), channels) if self.prelu else None
        learned = Learned(jax.lax.stop_gradient(scale) if self.fixed_scale else scale, bias, slope)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_variance = self.variable("batch_stats", "var", jnp.ones, channels)
        if not mode.train:
            return normalise(x, running_mean.value, running_variance.value, learned, self.elu)
        y, mean, variance = normalise_batch(x, learned, self.elu, mode.axis_name, mode.groups, mode.reverse_only)
        if not self.is_initializing():
            running_mean.value = _MOMENTUM * running_mean.value + (1 - _MOMENTUM) * mean
            running_variance.value = _MOMENTUM * running_variance.value + (1 - _MOMENTUM) * variance
        return y


class ConvNorm(nn.Module):
    """The paper's layer: a 3 x 3 convolution, batch norm and ELU."""

    features: int
    stride: int = 1
    elu: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        return BatchNorm(self.elu, name="norm")(Conv(self.features, 3, self.stride, name="conv")(x, mode), mode)
