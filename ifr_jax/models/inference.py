"""The forward pass of a trained network, from stored faces to embeddings."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from jax.typing import DTypeLike

from ifr_jax.geometry.crop import centre_corner, crop_face
from ifr_jax.geometry.parts import PARTS
from ifr_jax.kernels.precision import products_in, unit
from ifr_jax.losses import lmf, pool
from ifr_jax.models.network import HypercolumnNetwork, ModelConfig, build_network
from ifr_jax.models.parts import spread_on_grid

_CACHED_WEIGHTS = 2_500_000


class Outputs(NamedTuple):
    embeddings: jax.Array  # (N, K), not normalised
    psi: jax.Array  # (N, height, width, channels)
    kept: jax.Array | None = None  # `psi` after LMF, if the embeddings are its means
    # A converted model's `Split`:
    vectors: jax.Array | None = None
    visibility: jax.Array | None = None
    regions: jax.Array | None = None


def apply(network: HypercolumnNetwork, variables: dict, keep: Any, images: jax.Array, **options: Any) -> Outputs:
    """Of the network's own input: crops in [-1, 1]. `keep` is LMF's count, or None."""
    if network.config.parts:
        psi, split = cast(tuple, network.apply(variables, images, keep=keep, **options))
        return Outputs(split.vectors.sum(1), psi, None, split.vectors, split.visibility, split.regions)
    psi = jnp.asarray(network.apply(variables, images))
    kept = psi if keep is None else lmf(psi, keep)
    graph = network.config.graph if network.config.head == "imported" else None
    return Outputs(unit(pool(kept)) if graph and graph.normalised else pool(kept), psi, kept)


def forward(
    network: HypercolumnNetwork, dtype: DTypeLike, keep: Any, variables: dict, faces: jax.Array, **options: Any
) -> Outputs:
    """Of stored faces in [0, 255]. For export their number may be symbolic, and `keep` is then an int."""
    config = network.config
    crop = functools.partial(crop_face, corner=centre_corner(config.crop), crop=config.crop, size=config.input_size)
    with products_in(dtype):
        return apply(network, variables, keep, jax.vmap(crop)(faces).astype(dtype), **options)


class Program:
    """A network with its weights on this host's devices. NumPy in, NumPy out."""

    def __init__(self, network: HypercolumnNetwork, dtype: jnp.dtype, variables: dict, keep: int | None) -> None:
        config = network.config
        built_in = (config.graph or config.backbone != "imported") and network.backbone == build_network(
            config
        ).backbone
        self._functions = _shared(config, dtype) if built_in else _Functions(network, dtype)
        self._size = sum(leaf.size for leaf in jax.tree.leaves(variables))
        self._weights = jax.device_put((keep and np.int32(keep), variables), NamedSharding(_mesh(), Spec()))

    def run(self, faces: np.ndarray, *outputs: str) -> list[np.ndarray]:
        """Those `Outputs`. Faces go in batches of one size, the last padded."""
        size, results = batch_size(len(faces), self._size), []
        for start in range(0, max(len(faces), 1), size):  # nothing waits for the device until all are on their way
            batch = faces[start : start + size]
            batch = batch if len(batch) == size else np.pad(batch, [(0, size - len(batch)), (0, 0), (0, 0), (0, 0)])
            spread = jax.device_put(batch, NamedSharding(_mesh(), Spec("faces")))
            results.append(self._functions.run(outputs, *self._weights, spread))
        return [np.concatenate(x, dtype=np.float32)[: len(faces)] for x in zip(*jax.device_get(results), strict=True)]

    def trace_parts(self, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """A converted model's vectors and visibility, and the function from slopes to its terms on the grid."""
        vectors, visibility, *saved = self._functions.trace(*self._weights, faces)
        locate = functools.partial(self._functions.locate, vectors, *saved)
        return np.asarray(vectors), np.asarray(visibility), lambda slopes: np.asarray(locate(np.float32(slopes)))

    def gradient(self, faces: np.ndarray, output: str, slopes: np.ndarray) -> np.ndarray:
        """That of `sum(output * slopes)` in the pixels."""
        return np.asarray(self._functions.gradient(output, *self._weights, np.float32(faces), np.float32(slopes)))


class _Functions:
    def __init__(self, network: HypercolumnNetwork, dtype: jnp.dtype) -> None:
        outputs = functools.partial(forward, network, dtype)

        def run(names: tuple[str, ...], *arguments: Any) -> list[jax.Array]:
            def wanted(*arguments: Any) -> list[jax.Array]:
                found = outputs(*arguments)
                return [getattr(found, name) for name in names]

            specs = (Spec(), Spec(), Spec("faces"))
            return jax.shard_map(wanted, mesh=_mesh(), in_specs=specs, out_specs=Spec("faces"), check_vma=False)(
                *arguments
            )

        def trace(*arguments: Any) -> tuple:
            """The head is linear in the last map, so the slope in a factor on a cell is that cell's whole term."""

            def probed(probe: jax.Array) -> tuple[jax.Array | None, Outputs]:
                found = outputs(*arguments, probe=probe)
                return found.vectors, found

            ones = jnp.ones((*jax.eval_shape(outputs, *arguments).psi.shape[:3], len(PARTS)))
            vectors, pull_back, found = jax.vjp(probed, ones, has_aux=True)
            return vectors, found.visibility, found.regions, pull_back

        def locate(vectors: jax.Array, regions: jax.Array, pull_back: Callable, slopes: jax.Array) -> jax.Array:
            return spread_on_grid(pull_back(slopes)[0], (vectors * slopes).sum(-1), regions, network.config.lean)

        def gradient(name: str, keep: Any, variables: dict, faces: jax.Array, slopes: jax.Array) -> jax.Array:
            return jax.grad(lambda faces: (getattr(outputs(keep, variables, faces), name) * slopes).sum())(faces)

        self.run, self.gradient = jax.jit(run, static_argnums=0), jax.jit(gradient, static_argnums=0)
        self.trace, self.locate = jax.jit(trace), jax.jit(locate)


@functools.lru_cache(maxsize=8)
def _shared(config: ModelConfig, dtype: jnp.dtype) -> _Functions:
    """Models of one built-in architecture share their compilation. A user's backbone may not be hashable."""
    return _Functions(build_network(config), dtype)


def batch_size(images: int, weights: int) -> int:
    """One of three sizes, so that few shapes compile: for a face and its mirror, for a pair, or to fill the devices.

    A CPU keeps a few faces' maps in its cache, unless reading so many `weights` again for each few costs more.
    """
    devices = jax.local_device_count()
    each = 256 if jax.default_backend() != "cpu" else 4 if weights < _CACHED_WEIGHTS else 16
    few = math.lcm(2 if images <= 2 else 4, devices)
    return few if images <= 2 * few else devices * each


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("faces",))
