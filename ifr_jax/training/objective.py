"""What a term of the training loss is, and what it is given. The mean over the devices is the global batch's loss."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jax import lax

from ifr_jax.models.parts import Split
from ifr_jax.training.views import Twins

AXIS = "devices"

Terms = dict[str, jax.Array]


class Forward(NamedTuple):
    """One pass through the network, as a loss sees it. n counts this device's faces, and N the global batch's."""

    psi: jax.Array  # (n or 2n, height, width, K): this device's faces, then their twins; before LMF
    kernel: jax.Array | None  # the filters F, if the head is a hypercolumn
    clean: jax.Array  # (N, K): the embeddings of the global batch
    occluded: jax.Array | None  # (N, K), unless there are no twins
    labels: jax.Array  # (N,)
    keep: int | jax.Array  # LMF's count
    response_loss: jax.Array  # this device's, summed over the branches
    anchors: jax.Array  # (n or 2n, K, 2): each filter's point on each face, in map cells
    rectangle: jax.Array | None  # the paper's occluder, on the template
    images: jax.Array  # (n or 2n, size, size, 3) in [-1, 1]: what the network saw
    embeddings: jax.Array  # (n or 2n, K): this device's
    split: Split | None  # a converted model's parts, for the same faces
    twins: Twins | None  # what the `varied` occluder did to each face
    classes: jax.Array  # of this device's rows of the classifier that the step uses; -1 for padding
    step: jax.Array
    strength: jax.Array | None  # how far the curriculum has brought the method in; None in the baseline phase
    key: jax.Array  # random, and the same on every device
    kept: jax.Array | None = None  # `psi` after LMF, under `loss.anchor`


class Loss(NamedTuple):
    total: jax.Array | float  # what is added to the training loss
    terms: Terms  # what is logged
    memory: Mapping[str, Any] = {}  # the entries of the objective's memory that have changed


class Objective:
    """A term of the loss, which may own arrays. They are saved with the run, under names that must be unique in it."""

    def init(self, key: jax.Array) -> dict[str, Any]:
        """Its parameters, which the optimiser learns."""
        return {}

    def memory(self) -> dict[str, Any]:
        """What it keeps outside the optimiser, such as running statistics or a frozen teacher."""
        return {}

    def loss(self, own: Mapping[str, Any], forward: Forward) -> Loss | jax.Array:
        """`own` has its parameters and memory by name. A plain scalar is logged under the objective's name."""
        raise NotImplementedError


ExtraLosses = Mapping[str, Objective | Callable[[Forward], jax.Array]]


def gather(x: jax.Array) -> jax.Array:
    """This device's rows as the global batch."""
    return lax.all_gather(x, AXIS, tiled=True)
