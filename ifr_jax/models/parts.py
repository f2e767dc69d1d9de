"""The head of a converted model. It finds the parts of the face, and reads the source's last map once for each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ifr_jax.geometry.parts import CENTRES, PARTS, core_weights, part_distances
from ifr_jax.geometry.resample import apply_separable, resize
from ifr_jax.geometry.template import PIXELS
from ifr_jax.kernels.convolution import Window, convolve
from ifr_jax.kernels.precision import unit, widen
from ifr_jax.kernels.products import for_each_face
from ifr_jax.models.layers import Mode

GRID = 14  # cells a side, on which the face is located
_CHANNELS = 32
_REACH = 12.0  # pixels: how far a part is expected from its place on the template
_SOFTNESS = 3.0  # pixels over which one part's window gives way to the next
_SILENT, _HEARD = 0.15, 0.5  # the visibilities between which a part fades in
_WHISPER = 1e-3  # what is left of a hidden part, so that an embedding is never zero


class Split(NamedTuple):
    vectors: jax.Array  # (N, 7, K): one for each part. Their sum is the face's features
    visibility: jax.Array  # (N, 7), from 0 to 1
    regions: jax.Array  # (N, GRID, GRID, 7): each part's share of each cell
    places: jax.Array  # (N, GRID, GRID, 2): the point of the template that each cell shows
    covered: jax.Array  # (N, GRID, GRID): the logit of that cell being covered


class PartsHead(nn.Module):
    """Untrained, its vectors sum to `read(maps)` if that is affine, as a recogniser's last layers are."""

    @nn.compact
    def __call__(
        self,
        stages: Sequence[jax.Array],
        maps: jax.Array,
        read: Callable[[jax.Array], jax.Array],
        box: tuple[int, int, int, int],
        lean: float,
        mode: Mode,
        probe: jax.Array | None = None,
    ) -> Split:
        """The `maps` cover a `box` of the stored face, but each cell is centred `lean` of its size off its middle.

        A `probe` (N, height, width, 7) scales what each part reads of each cell.
        """
        faces, height, width, channels = maps.shape
        votes, covered = _Locator(name="locator")(stages, mode)
        places = _places(votes, resize(jnp.asarray(PIXELS[box[1] : box[3], box[0] : box[2]]), GRID, GRID))
        # Only the mesh and the occluders teach the locator, so that its places and visibility mean what they say.
        distances = part_distances(jax.lax.stop_gradient(places))
        visibility = visible_share(distances, jax.nn.sigmoid(jax.lax.stop_gradient(covered)))
        regions = jax.nn.softmax(-distances / _SOFTNESS)
        windows = apply_separable(cell_weights(height, lean), cell_weights(width, lean), regions)

        # A filter is one channel of the map under one part's window. It may blend that with the other parts'
        # windows, and weigh it cell by cell.
        # The factors let these arrays, which start at zero, keep up with the trained ones.
        blend = 4 * self.param("blend", nn.initializers.zeros, (len(PARTS), len(PARTS), channels))
        weights = 16 * self.param("weights", nn.initializers.zeros, (len(PARTS), height, width, channels))
        seen = []
        for part in range(len(PARTS)):
            window = windows @ (blend[part] + np.eye(len(PARTS), dtype=np.float32)[:, part, None])
            window *= for_each_face(1 + weights[part], faces, mode.reverse_only)
            seen.append(maps * (window if probe is None else window * probe[..., part, None]).astype(maps.dtype))
        vectors = widen(read(jnp.concatenate(seen))).reshape(len(PARTS), faces, -1).swapaxes(0, 1)
        vectors -= widen(read(jnp.zeros((1, height, width, channels), maps.dtype))) * (1 - 1 / len(PARTS))
        size = vectors.shape[-1]
        turn = self.param("turn", nn.initializers.zeros, (len(PARTS), size, size))
        vectors += jnp.einsum("npi,pij->npj", vectors, turn) * (2 / size**0.5)
        gates = jnp.clip((visibility - _SILENT) / (_HEARD - _SILENT), _WHISPER, 1)
        return Split(vectors * gates[..., None], visibility, regions, places, covered)


def cell_weights(cells: int, lean: float) -> np.ndarray:
    """Along one axis, how much (cells, GRID) of each of a map's cells lies on each of the grid's."""
    distances = np.arange(cells)[:, None] + 0.5 + lean - (np.arange(GRID) + 0.5) * cells / GRID
    weights = np.maximum(1 - np.abs(distances) / max(1, cells / GRID), 1e-6).astype(np.float32)
    return weights / weights.sum(1, keepdims=True)


def spread_on_grid(terms: jax.Array, totals: jax.Array, regions: jax.Array, lean: float) -> jax.Array:
    """Each part's `terms` (N, height, width, 7), on its region under each cell. The biases' share goes evenly."""
    down, across = cell_weights(terms.shape[1], lean), cell_weights(terms.shape[2], lean)
    on_grid = regions * apply_separable(down.T, across.T, terms / apply_separable(down, across, regions))
    return on_grid + (totals - terms.sum((1, 2)))[:, None, None] * regions / regions.sum((1, 2), keepdims=True)


def _places(votes: jax.Array, centres: jax.Array) -> jax.Array:
    """Each part lies at the soft peak of its `votes`, and the cells around it have moved with it."""
    expected = np.stack(list(CENTRES.values()))
    cells, faces = centres.reshape(-1, 2), votes.shape[0]
    prior = -jnp.square((cells[:, None] - expected) / _REACH).sum(-1) / 2
    found = jax.nn.softmax(votes.reshape(faces, -1, len(PARTS)) + prior, 1).mT @ cells
    shifts = jnp.einsum("cp,npx->ncx", jax.nn.softmax(prior), found - jax.nn.softmax(prior, 0).T @ cells)
    return centres - shifts.reshape(faces, *centres.shape)


def visible_share(distances: jax.Array, covered: jax.Array) -> jax.Array:
    """How much (N, 7) of each part's core is in view, from each cell's `part_distances` and `covered` share."""
    weights = core_weights(distances)
    return (weights * (1 - covered[..., None])).sum((1, 2)) / (weights.sum((1, 2)) + 1e-12)


class _Locator(nn.Module):
    """From the backbone's stages, for each cell: its votes for being each part's centre, and for being covered."""

    @nn.compact
    def __call__(self, stages: Sequence[jax.Array], mode: Mode) -> tuple[jax.Array, jax.Array]:
        def layer(x: jax.Array, name: str, size: int = 1, features: int = _CHANNELS, start: float = 1) -> jax.Array:
            # Unit weights, scaled here, move by the same share in every layer under one learning rate.
            kernel = self.param(name, nn.initializers.normal(start / 4), (size, size, x.shape[-1], features))
            kernel = kernel * 4 / (size * x.shape[-1] ** 0.5)
            return convolve(x, kernel.astype(x.dtype), Window(1, ((size // 2,) * 2,) * 2), mode.reverse_only)

        x = jnp.asarray(self.param("bias", nn.initializers.zeros, (GRID, GRID, _CHANNELS)))
        for number, maps in enumerate(jax.lax.stop_gradient(stages), 1):
            maps = (unit(maps) * maps.shape[-1] ** 0.5).astype(maps.dtype)
            x += resize(jax.nn.relu(layer(maps, f"stage{number}")), GRID, GRID)
        x += jax.nn.relu(layer(x, "mix1", 3))
        x += jax.nn.relu(layer(x, "mix2", 3) + layer(x.mean((1, 2), keepdims=True), "whole"))
        outputs = widen(layer(x, "out", features=len(PARTS) + 1, start=0))
        return outputs[..., 1:], outputs[..., 0] - 3
