"""The forward pass of a trained network, from stored faces to embeddings."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from jax.typing import DTypeLike

from ifr_jax.geometry.crop import centre_corner, crop_face
from ifr_jax.kernels.precision import unit
from ifr_jax.losses import lmf, pool
from ifr_jax.models.network import HypercolumnNetwork, ModelConfig


class Outputs(NamedTuple):
    embeddings: jax.Array  # (N, K), not normalised
    psi: jax.Array  # (N, height, width, K)
    kept: jax.Array  # `psi` after LMF


class Program(NamedTuple):
    forward: Callable[..., Outputs]  # (variables, keep, faces), with the faces spread over this host's devices
    gradient: Callable[..., jax.Array]  # (variables, keep, filter weights (2, K), face, other embedding)
    dtype: jnp.dtype


def forward(
    network: HypercolumnNetwork, config: ModelConfig, dtype: DTypeLike, variables: dict, keep: Any, faces: jax.Array
) -> Outputs:
    """Of stored faces in [0, 255]. For export their number may be symbolic, and `keep` is then an int."""
    crop = functools.partial(crop_face, corner=centre_corner(config.crop), crop=config.crop, size=config.input_size)
    psi = jnp.asarray(network.apply(variables, jax.vmap(crop)(faces).astype(dtype)))
    kept = (_portable_lmf if jax.export.is_symbolic_dim(faces.shape[0]) else lmf)(psi, keep)
    return Outputs(pool(kept), psi, kept)


def _portable_lmf(psi: jax.Array, keep: int) -> jax.Array:
    """`lmf` without loops or bit operations. It counts the ties itself, since runtimes order them as they like."""
    maps = psi.reshape(psi.shape[0], -1, psi.shape[-1]).mT
    if keep >= maps.shape[-1]:
        return psi
    magnitudes = jnp.abs(maps)
    least = jax.lax.top_k(magnitudes, keep)[0][..., keep - 1 :]
    above, tied = magnitudes > least, magnitudes == least
    room = keep - above.sum(-1, jnp.float32, keepdims=True)
    return jnp.where(above | (tied & (tied.cumsum(-1, jnp.float32) <= room)), maps, 0).mT.reshape(psi.shape)


@functools.lru_cache(maxsize=8)
def compiled(network: HypercolumnNetwork, config: ModelConfig, dtype: jnp.dtype) -> Program:
    """Models of one architecture share these functions, and so their compilation."""
    outputs = functools.partial(forward, network, config, dtype)

    def score(variables: dict, keep: jax.Array, used: jax.Array, face: jax.Array, other: jax.Array) -> jax.Array:
        return unit((outputs(variables, keep, jnp.stack([face, face[:, ::-1]])).embeddings * used).sum(0)) @ other

    specs = (Spec(), Spec(), Spec("faces"))
    mapped = jax.shard_map(outputs, mesh=_mesh(), in_specs=specs, out_specs=Spec("faces"), check_vma=False)
    return Program(jax.jit(mapped), jax.jit(jax.grad(score, 3)), dtype)


def replicate(tree: Any) -> Any:
    return jax.device_put(tree, NamedSharding(_mesh(), Spec()))


def spread(faces: np.ndarray) -> jax.Array:
    return jax.device_put(faces, NamedSharding(_mesh(), Spec("faces")))


def batch_size(images: int) -> int:
    """One of two sizes, so that two shapes compile at most: enough for an explanation, or to fill the devices."""
    devices = jax.local_device_count()
    few, many = math.lcm(4, devices), devices * (16 if jax.default_backend() == "cpu" else 256)
    return few if images <= 2 * few else many


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("faces",))
