"""Interpretable face recognition in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ifr_jax.calibrating import calibrate
    from ifr_jax.conversion import convert
    from ifr_jax.data.faces import Alignment
    from ifr_jax.geometry.parts import PARTS
    from ifr_jax.recognizer import load
    from ifr_jax.training.job.loop import train
    from ifr_jax.training.presets import load_config

__all__ = ["PARTS", "Alignment", "calibrate", "convert", "load", "load_config", "train"]

_MODULES = {
    "PARTS": "geometry.parts",
    "Alignment": "data.faces",
    "calibrate": "calibrating",
    "convert": "conversion",
    "load": "recognizer",
    "load_config": "training.presets",
    "train": "training.job.loop",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line and the losses import only what they need.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
