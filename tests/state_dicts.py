"""State dicts as arcface_torch has them, made by rule."""

import math
import zlib

import numpy as np


def iresnet_shapes(blocks=(2, 2, 2, 2), size=512):
    def norm(name, width):
        arrays = {f"{name}.{array}": (width,) for array in ("weight", "bias", "running_mean", "running_var")}
        return arrays | {f"{name}.num_batches_tracked": ()}

    shapes, before = {"conv1.weight": (64, 3, 3, 3), **norm("bn1", 64), "prelu.weight": (64,)}, 64
    for stage, (count, width) in enumerate(zip(blocks, (64, 128, 256, 512), strict=True), 1):
        shapes[f"layer{stage}.0.downsample.0.weight"] = (width, before, 1, 1)
        shapes |= norm(f"layer{stage}.0.downsample.1", width)
        for at in (f"layer{stage}.{block}" for block in range(count)):
            shapes |= norm(f"{at}.bn1", before) | norm(f"{at}.bn2", width) | norm(f"{at}.bn3", width)
            shapes |= {f"{at}.conv1.weight": (width, before, 3, 3), f"{at}.conv2.weight": (width, width, 3, 3)}
            shapes[f"{at}.prelu.weight"], before = (width,), width
    return shapes | norm("bn2", 512) | {"fc.weight": (size, 512 * 49), "fc.bias": (size,)} | norm("features", size)


def state_dict(shapes):
    def tensor(name, shape):
        if name.endswith("num_batches_tracked"):
            return np.zeros(shape, np.int64)
        u = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
        near_one = name.endswith(("running_var", "weight")) and "prelu" not in name
        return (u / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 else near_one + 0.2 * u).astype(np.float32)

    return {name: tensor(name, shape) for name, shape in shapes.items()}
