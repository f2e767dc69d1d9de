"""Whether an explanation is true: give a face one part of someone else, and see whose evidence changes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from ifr_jax.data.faces import Face
from ifr_jax.geometry.parts import PARTS
from ifr_jax.geometry.template import PIXELS
from ifr_jax.interpret.explanation import join_views, score_slopes
from ifr_jax.interpret.perturbation import part_masks

if TYPE_CHECKING:
    from ifr_jax.recognizer import Recognizer

LEAST_POINTING, LEAST_PURITY = 0.75, 0.45  # below either, a report says that the explanations fail


def swap_test(model: "Recognizer", pairs: Sequence[np.ndarray], mirror: bool = True) -> dict[str, float]:
    """`swap_scores` for `pairs` of aligned faces of one person. The parts come from the next pair's first face."""
    masks, evidence = np.moveaxis(part_masks(PIXELS), -1, 0)[..., None], []
    for index, (a, b) in enumerate(tqdm(pairs, "swap test", unit="person", delay=2, leave=False)):
        donor = pairs[(index + 1) % len(pairs)][0]
        faces = [Face(face) for face in (a, *(a + masks * (np.float32(donor) - a)).round().astype(np.uint8))]
        vectors = model.trace(faces, mirror).vectors
        vectors = join_views(vectors.reshape(len(faces), -1, *vectors.shape[1:])) * model.used[:, None]
        other = model.without_projection().features(b, mirror)
        evidence.append([own @ score_slopes(np.stack([own.sum(0), other]), model.projection)[0] for own in vectors])
    return swap_scores(np.array(evidence)[:, 0], np.array(evidence)[:, 1:])


def swap_scores(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """From the evidence by part `before` (N, 7), and `after` (N, 7, 7) swapping each part in turn.

    `pointing` is how often the swapped part's evidence falls most. `purity` is that part's share of all the change.
    A new length of the embedding scales all evidence alike, so one factor is first fitted on the other parts.
    """
    before, others = before[:, None], 1 - np.eye(len(PARTS))
    factors = (before * after * others).sum(-1) / np.maximum((before**2 * others).sum(-1), 1e-30)
    change = np.abs(after - factors[..., None] * before).sum(0)
    return {
        "pointing": float(((before - after).argmax(-1) == np.arange(len(PARTS))).mean()),
        "purity": float((change.diagonal() / np.maximum(change.sum(1), 1e-30)).mean()),
    }
