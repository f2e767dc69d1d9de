"""Spatial activation diversity: filters should differ, and so should the places where they respond."""

import functools

import chex
import jax
import jax.numpy as jnp

from ifr_jax.kernels import sparse_response
from ifr_jax.kernels.precision import products_in, unit, widen
from ifr_jax.kernels.sparse_response import Pooled
from ifr_jax.losses.magnitude import lmf, pool

_SILENT = 1e-18  # a map with less energy counts as zero; float32 still holds the square of its inverse

Filtered = tuple[Pooled, jax.Array | None]


@jax.jit
def sad_filter_loss(kernel: jax.Array) -> jax.Array:
    """Equation 1: the mean over filter pairs i != j of `|sum over taps p of cos(F_i^p, F_j^p)|`.

    Args:
        kernel: the filters F, (height, width, in, K).

    >>> float(sad_filter_loss(jnp.ones((3, 3, 4, 2))))  # two equal filters, nine taps
    9.0
    """
    chex.assert_rank(kernel, 4)
    taps = unit(kernel, axis=2).reshape(-1, kernel.shape[-1])
    gram = _gram(taps)
    return _off_diagonal(jnp.abs(gram)).sum() / _pairs(gram)


@jax.jit
def sad_response_loss(psi: jax.Array, sigma: float = 1.5) -> jax.Array:
    """Equation 2: the mean over faces and filter pairs i != j of `cos(psi'_i, psi'_j)^2`.

    `psi'` is `psi` under a 3 x 3 Gaussian with zero padding. The paper applies `lmf` first.

    Args:
        psi: response maps, (faces, height, width, K).
        sigma: the Gaussian's deviation, in map cells.

    >>> apart = jnp.zeros((1, 8, 8, 2)).at[0, 1, 1, 0].set(1).at[0, 6, 6, 1].set(1)
    >>> float(sad_response_loss(apart))
    0.0
    """
    chex.assert_rank(psi, 4)
    faces, height, width, filters = psi.shape
    padded = widen(jnp.pad(psi, [(0, 0), (1, 1), (1, 1), (0, 0)]))
    taps = gaussian_taps(sigma, padded.dtype)
    rows = functools.reduce(jnp.add, (taps[i] * padded[:, i : i + height] for i in range(3)))
    smooth = functools.reduce(jnp.add, (taps[i] * rows[:, :, i : i + width] for i in range(3)))
    return mean_squared_cosine(_gram(smooth.astype(psi.dtype).reshape(faces, -1, filters)))


def pool_and_decorrelate(psi: jax.Array, keep: int | jax.Array = 24, sigma: float = 1.5) -> Pooled:
    """`pool(lmf(psi, keep))` and `sad_response_loss(lmf(psi, keep), sigma)`, faster than apart.

    It has reverse-mode derivatives in `psi` only.

    Args:
        psi: response maps, (faces, height, width, K).
        keep: responses kept in each map. The CPU's sparse path needs it static.
        sigma: the Gaussian's deviation, in map cells.

    Returns:
        The embeddings (faces, K) and the response loss, in float32 at least.

    >>> embeddings, loss = pool_and_decorrelate(jnp.ones((1, 4, 4, 2)), keep=2)
    >>> embeddings.tolist(), round(float(loss), 4)
    ([[0.125, 0.125]], 1.0)
    """
    return filter_and_pool(psi, keep, sigma, with_maps=False)[0]


def filter_and_pool(psi: jax.Array, keep: int | jax.Array, sigma: float, with_maps: bool) -> Filtered:
    """`pool_and_decorrelate`, and if asked `lmf(psi, keep)`, for which an accelerator then need not select again."""
    return (_by_platform if sparse_response.suits(psi, keep) else _plainly)(psi, keep, sigma, with_maps)


def _plainly(psi: jax.Array, keep: int | jax.Array, sigma: float, with_maps: bool) -> Filtered:
    kept = lmf(psi, keep)
    return (pool(kept), sad_response_loss(kept, sigma)), kept if with_maps else None


@functools.partial(jax.jit, static_argnums=(1, 3))
def _by_platform(psi: jax.Array, keep: int, sigma: float, with_maps: bool) -> Filtered:
    taps = gaussian_taps(sigma, widen(psi).dtype)

    def sparsely(psi: jax.Array) -> Filtered:
        pooled = sparse_response.pool_sparsely(psi, taps, keep, mean_squared_cosine)
        return pooled, lmf(psi, keep) if with_maps else None

    return jax.lax.platform_dependent(psi, cpu=sparsely, default=lambda psi: _plainly(psi, keep, sigma, with_maps))


def gaussian_taps(sigma: float | jax.Array, dtype: jnp.dtype) -> jax.Array:
    """The three weights of the separable Gaussian, which sum to 1."""
    return jax.nn.softmax(jnp.array([-0.5, 0, -0.5], dtype) / sigma**2)


def mean_squared_cosine(gram: jax.Array) -> jax.Array:
    """Equation 2 from the maps' inner products (..., K, K), which are cheaper to normalise than the maps."""
    energy = jnp.diagonal(gram, axis1=-2, axis2=-1)
    inverse = jnp.where(energy > _SILENT, 1 / jnp.maximum(energy, _SILENT), 0)
    rows = jnp.matmul(_off_diagonal(jnp.square(gram)), inverse[..., None], precision="highest")[..., 0]
    return (inverse * rows).sum(-1).mean() / _pairs(gram)


def _off_diagonal(matrix: jax.Array) -> jax.Array:
    return jnp.where(jnp.eye(matrix.shape[-1], dtype=bool), 0, matrix)


def _pairs(gram: jax.Array) -> int:
    return max(gram.shape[-1] * (gram.shape[-1] - 1), 1)


def _inner(a: jax.Array, b: jax.Array, result: jnp.dtype) -> jax.Array:
    with products_in(a.dtype):
        return jnp.einsum("...pi,...pj->...ij", a, b, preferred_element_type=result)


@jax.custom_jvp
def _gram(columns: jax.Array) -> jax.Array:
    return _inner(columns, columns, jnp.promote_types(columns.dtype, jnp.float32))


@_gram.defjvp
def _gram_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    # By symmetry the derivative needs one matrix product, where autodiff would take two. Its result has the maps'
    # type, so that in the backward pass both factors have.
    half = widen(_inner(primals[0], tangents[0], primals[0].dtype))
    return _gram(primals[0]), half + half.mT
