"""The figures of docs/results.md that `ifr analyse` does not print.

python tests/conversion_figures.py MODEL SOURCE DATA MASKED, where MASKED holds aligned PERSON/bare_*.png and
PERSON/masked_*.png.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

import ifr_jax
from ifr_jax import process
from ifr_jax.data.prepared import open_prepared
from ifr_jax.decisions.verdict import too_little_seen
from ifr_jax.evaluation.all_pairs import AllPairs
from ifr_jax.evaluation.metrics import tar_at_far
from ifr_jax.geometry.template import PIXELS
from ifr_jax.similarity import cosine, unit


def images(pairs, occluder=None):
    return np.concatenate([batch.images for batch in pairs.batches(occluder)])


def turned(face, side):
    """A hard sideways warp, blurred. It stands in for profiles, and is not the warp of training."""
    x, y = np.moveaxis(PIXELS - 55.5, -1, 0)
    nose = side * 16 * np.exp(-((x / 30) ** 2) - ((y - 15) / 35) ** 2)
    columns = np.float32(55.5 + 0.85 * x * (1 + 0.4 * np.tanh(side * x / 25)) - nose)
    warped = cv2.remap(face, columns, y + 55.5, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.GaussianBlur(warped, (0, 0), 1.2)


def against_the_source(model, source, pairs):
    faces = images(pairs)
    ours, warped = (model.features(x, False) for x in (faces, [turned(x, (-1) ** i) for i, x in enumerate(faces)]))
    print(f"TAR in the source's gallery {pairs.roc(source.features(faces, False), ours).tar_at(1e-3):.1%}")
    print(f"TAR, one face warped {pairs.roc(ours, warped).tar_at(1e-3):.1%}")


def real_masks(model, folder):
    masked, bare = (sorted(folder.glob(f"*/{kind}_*.png")) for kind in ("masked", "bare"))
    same = np.equal.outer(*([path.parent.name for path in paths] for paths in (masked, bare)))
    a, b = (model.encode(paths, False, by_part=True) for paths in (masked, bare))
    print(f"real masks: TAR at 1% {tar_at_far(cosine(a.features, b.features).ravel(), same.ravel(), 0.01):.0%}")
    if a.visibility is not None:
        shares = [x.by_part / np.linalg.norm(x.features, axis=1)[:, None, None] for x in (a, b)]
        own = np.einsum("apk,bk->abp", shares[0], unit(b.features))[same]
        both = own + np.einsum("bpk,ak->abp", shares[1], unit(a.features))[same]
        print(f"  the mouth's visibility: AUC {np.less.outer(a.visibility[:, 6], b.visibility[:, 6]).mean():.3f}")
        for name, evidence in (("the masked face's", np.abs(own)), ("both faces'", np.abs(both))):
            print(f"  its share of {name} evidence {evidence[:, 6].sum() / evidence.sum():.1%}")


def false_matches(model, pairs):
    encoded = {cover: model.encode(images(pairs, cover)) for cover in (None, "mask", "sunglasses")}
    for first, second in [*((None, cover) for cover in encoded), ("mask", "mask"), ("sunglasses", "sunglasses")]:
        a, b, each = encoded[first], encoded[second], (pairs.first, pairs.second)
        scores, unseen = cosine(a.features, b.features), too_little_seen(a.visibility, b.visibility, model.used)
        match = ((scores > model.calibration.threshold(1e-3, a.visibility, b.visibility)) & ~unseen)[each]
        fixed = (scores > model.calibration.threshold(1e-3))[each]
        print(
            f"{first}, {second}: false matches {match[~pairs.same].mean():.3%}, TAR {match[pairs.same].mean():.1%}, "
            f"cannot tell {unseen.mean():.2%}; at one threshold {fixed[~pairs.same].mean():.3%}"
        )


if __name__ == "__main__":
    process.tune_cpu()
    model, source = map(ifr_jax.load, sys.argv[1:3])
    pairs = AllPairs(open_prepared(sys.argv[3]))
    against_the_source(model, source, pairs)
    real_masks(model, Path(sys.argv[4]))
    if model.calibration:
        false_matches(model, pairs)
