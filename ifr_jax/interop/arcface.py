"""An arcface_torch state dict as the variables of our IResNet with its dense head."""

import collections
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.interop.tensor_files import Tensor, open_tensors, reading
from ifr_jax.models import ModelConfig, build_network
from ifr_jax.models.iresnet import BLOCKS
from ifr_jax.models.network import MAX_FILTERS

# Where training checkpoints keep the network: arcface_torch's own key, then the usual ones.
_ENTRIES = ("state_dict_backbone", "state_dict", "model_state_dict", "backbone", "model")
_WRAPPERS = re.compile(r"\b(module|_orig_mod)\.")  # from DistributedDataParallel and torch.compile
_ADAFACE = b"input_layer.0.weight"
_NAMED_AT_MOST = 12
_IN_EVERY_IRESNET = "layer1.0.conv1.weight"

_log = logging.getLogger(__name__)

_LAYERS = {
    "stem": {"conv": "conv1", "norm": "bn1"},
    "head": {"maps_norm": "bn2", "dense": "fc", "features_norm": "features"},
    "block": {
        **{"norm1": "bn1", "conv1": "conv1", "norm2": "bn2", "conv2": "conv2", "norm3": "bn3"},
        **{"shortcut": "downsample.0", "shortcut_norm": "downsample.1"},
    },
}
_ARRAYS = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}

Key = tuple[str, ...]  # an array's path in Linen's variables


def read_arcface(path: Path) -> tuple[ModelConfig, dict]:
    """The architecture that the tensors show, and its float32 variables."""
    if not path.is_file():
        raise UserError(f"{path} is not a file: give arcface_torch's model.pt, or its safetensors")
    _refuse_adaface(path)
    with open_tensors(path) as content:
        tensors = _state_dict(path, content)
        config = _architecture(tensors)
        network, images = build_network(config), jnp.zeros((1, FACE_SIZE, FACE_SIZE, 3))
        wanted = flatten_dict(jax.eval_shape(network.init, jax.random.key(0), images))
        shapes = {torch_name(key): _torch_shape(like.shape) for key, like in wanted.items()}
        remedy = f"Give the whole state dict of one of arcface_torch's {', '.join(BLOCKS)}"
        _refuse(f"{path} does not fit {config.backbone}", _misfits(tensors, shapes), remedy)
        with reading(path):
            arrays = {name: tensors[name].read() for name in shapes}
    _refuse(f"{path} has unusable values", _faults(arrays), "Give an earlier checkpoint, or one in float32")
    channels = config.channels[-1][-1]
    return config, unflatten_dict({key: _from_torch(arrays[torch_name(key)], channels) for key in wanted})


def torch_name(key: Key) -> str:
    """What arcface_torch calls one of our arrays."""
    *_, module, layer, array = key
    block = re.fullmatch(r"stage(\d+)_block(\d+)", module)
    prefix = f"layer{block[1]}.{int(block[2]) - 1}." if block else ""
    if array == "slope":
        return f"{prefix}prelu.weight"
    return f"{prefix}{_LAYERS['block' if block else module][layer]}.{_ARRAYS[array]}"


def _torch_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape[::-1]


def _from_torch(array: np.ndarray, channels: int) -> np.ndarray:
    if array.ndim == 4:
        array = array.transpose(2, 3, 1, 0)
    elif array.ndim == 2:  # PyTorch flattens the maps channel by channel, and we position by position
        array = array.reshape(len(array), channels, -1).T.reshape(-1, len(array))
    return np.ascontiguousarray(array, np.float32)


def _refuse_adaface(path: Path) -> None:
    """By the names, which lead every format: its pickles also hold classes, and would be refused for those."""
    with path.open("rb") as file:
        if _ADAFACE in file.read(2**20):
            raise UserError(
                f"{path} looks like AdaFace's network, which has other layers and takes BGR: "
                "give the weights of an arcface_torch IResNet"
            )


def _state_dict(path: Path, content: Any) -> dict[str, Any]:
    """The network's entries under their plain names, without the step counters of batch norm."""
    if isinstance(content, dict):
        content = next((content[entry] for entry in _ENTRIES if isinstance(content.get(entry), dict)), content)
    if not isinstance(content, dict) or not any(isinstance(value, Tensor) for value in content.values()):
        raise UserError(
            f"{path} holds no state dict, bare or under {', '.join(_ENTRIES)}: give arcface_torch's model.pt"
        )
    tensors: dict[str, Any] = {}
    for name, value in content.items():
        if not isinstance(name, str):
            raise UserError(f"{path} has tensors without names: give arcface_torch's model.pt")
        if (plain := _WRAPPERS.sub("", name)) in tensors:
            raise UserError(f"{path} holds {plain!r} twice, under two prefixes: save one network's state dict")
        tensors[plain] = value
    return {name: x for name, x in _network_among(path, tensors).items() if not name.endswith(".num_batches_tracked")}


def _network_among(path: Path, tensors: dict[str, Any]) -> dict[str, Any]:
    """A model that wraps the network saves it under a prefix, as `backbone.*` beside `head.*`."""
    prefixes = [name.removesuffix(_IN_EVERY_IRESNET) for name in tensors if name.endswith(_IN_EVERY_IRESNET)]
    if len(prefixes) > 1:
        _refuse(f"{path} holds several networks", {"under": list(map(repr, prefixes))}, "Save the state dict of one")
    if not any(prefixes):
        return tensors
    network = {name.removeprefix(prefixes[0]): x for name, x in tensors.items() if name.startswith(prefixes[0])}
    _log.info(
        "Reading the %d tensors under %r, and not the other %d.", len(network), prefixes[0], len(tensors) - len(network)
    )
    return network


def _architecture(tensors: Mapping[str, Any]) -> ModelConfig:
    """The nearest one, so that a few wrong tensors are reported as such."""
    found = {tuple(name.split(".")[:2]) for name in tensors}

    def distance(backbone: str) -> int:
        stages = enumerate(BLOCKS[backbone], 1)
        return len(found ^ {(f"layer{number}", str(block)) for number, count in stages for block in range(count)})

    head = (x for name, x in tensors.items() if name.startswith(("fc.", "features.")) and isinstance(x, Tensor))
    sizes = collections.Counter(x.shape[0] for x in head if x.shape and 2 <= x.shape[0] <= MAX_FILTERS)
    filters = max(sizes, key=sizes.__getitem__, default=512)
    architecture = {"backbone": min(BLOCKS, key=distance), "head": "dense", "filters": filters, "keep": None}
    return ModelConfig.model_validate(architecture | {"crop": FACE_SIZE, "input_size": FACE_SIZE})


def _misfits(tensors: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, list[str]]:
    def misshapen() -> Iterator[str]:
        for name, shape in shapes.items():
            found = tensors[name].shape if isinstance(tensors.get(name), Tensor) else "no tensor"
            if name in tensors and found != shape:
                yield f"{name} is {found} and not {shape}"

    return {
        "missing": [name for name in shapes if name not in tensors],
        "extra": [name if name.isprintable() else repr(name) for name in tensors if name not in shapes],
        "misshapen": list(misshapen()),
    }


def _faults(arrays: Mapping[str, np.ndarray]) -> dict[str, list[str]]:
    return {
        "not floating point": [name for name, x in arrays.items() if not jnp.issubdtype(x.dtype, jnp.floating)],
        "not finite": [name for name, x in arrays.items() if not np.isfinite(x.astype(np.float32, copy=False)).all()],
        "negative": [name for name, x in arrays.items() if name.endswith("running_var") and (x < 0).any()],
    }


def _refuse(subject: str, findings: Mapping[str, Sequence[str]], remedy: str) -> None:
    def listed(names: Sequence[str]) -> str:
        rest = len(names) - _NAMED_AT_MOST
        return ", ".join(name[:200] for name in names[:_NAMED_AT_MOST]) + (f" and {rest} more" if rest > 0 else "")

    if lines := [f"\n  {kind}: {listed(names)}" for kind, names in findings.items() if names]:
        raise UserError(f"{subject}:{''.join(lines)}\n{remedy}.")
