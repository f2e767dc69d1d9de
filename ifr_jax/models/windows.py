"""Windows that confine each filter to the region around its anchor. The paper does not have them."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from ifr_jax.geometry.anchors import anchor_points
from ifr_jax.geometry.crop import cell_centres, centre_corner
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.kernels.precision import widen
from ifr_jax.models.layers import Conv

_VOTES = 8  # several, so that one covered part cannot drag the windows far


def apply_windows(psi: jax.Array, shift: jax.Array, deviation: float, crop: int) -> jax.Array:
    """Each map under a Gaussian of height 1, centred on its anchor plus that face's `shift` (N, 2)."""
    cells = cell_centres(centre_corner(crop), crop, psi.shape[1])[0, :, 0]
    centres = anchor_points(psi.shape[-1]).T + shift[..., None]
    across, down = jnp.exp(-jnp.square((cells[:, None] - centres.swapaxes(0, 1)[:, :, None]) / deviation) / 2)
    return psi * (down[:, :, None] * across[:, None]).astype(psi.dtype)


class Tracker(nn.Module):
    """How far (N, 2) each face lies from the crop's centre: the mean of a few soft peaks of coarse `maps`.

    It needs no loss of its own, because the anchor loss falls when the windows sit on the face.
    """

    crop: int

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        votes = nn.softmax(widen(Conv(_VOTES, size=1, name="votes")(maps)), (1, 2)).mean(-1)
        offsets = cell_centres(centre_corner(self.crop), self.crop, maps.shape[1]) - (FACE_SIZE - 1) / 2
        return (votes[..., None] * offsets).sum((1, 2))
