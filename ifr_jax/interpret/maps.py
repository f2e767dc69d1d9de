"""Whether a model has response maps, on which all interpretation rests."""

from ifr_jax.errors import UserError
from ifr_jax.models import ModelConfig


def has_maps(config: ModelConfig) -> bool:
    return config.head != "dense"


def require_maps(config: ModelConfig, purpose: str) -> None:
    if not has_maps(config):
        raise UserError(
            f"{purpose} needs response maps, and this run has a dense head, whose every dimension reads the whole "
            "face: train one with model.head=hypercolumn, starting from this run with train.init_from"
        )
