"""`config.yaml` as a run holds it. Missing keys take their defaults, so a file that was cut short must be noticed."""

from typing import Any

import pydantic
import yaml

from ifr_jax.runs.manifest import Manifest


def dump_config(config: pydantic.BaseModel, manifest: Manifest) -> str:
    """`train` comes last and in braces: a cut anywhere then loses it, or leaves no YAML."""
    values = config.model_dump(mode="json")
    if manifest.backbone:
        values["model"]["backbone"] = manifest.backbone
    train = yaml.safe_dump(values.pop("train"), sort_keys=False, allow_unicode=True, default_flow_style=True)
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True) + f"train: {train}"


def parse_config(text: bytes, manifest: Manifest) -> dict[str, Any]:
    """The values, as today's config classes take them."""
    values = yaml.safe_load(text)
    if not (isinstance(values, dict) and isinstance(values.get("train"), dict) and _is_whole(values["train"], text)):
        raise ValueError("it is cut short")
    if manifest.backbone and values["model"].get("backbone") == manifest.backbone:
        del values["model"]["backbone"]
    if manifest.format < 3 and values.get("classifier", {}).get("kind") == "adaface":
        values["classifier"].setdefault("pooled_lengths", True)
    return values


def _is_whole(train: dict[str, Any], text: bytes) -> bool:
    """Formats 1 and 2 have no braces. They end with `train.validation`, each entry of which ends with `detector`."""
    if b"\ntrain: {" in text:
        return True
    return isinstance(train.get("validation"), list) and all("detector" in entry for entry in train["validation"])
