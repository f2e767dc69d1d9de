"""The networks, in Flax Linen."""

from ifr_jax.models.casianet import CasiaNet
from ifr_jax.models.iresnet import IResNet
from ifr_jax.models.layers import BatchNorm, Conv, ConvNorm, Mode
from ifr_jax.models.network import Backbone, HypercolumnNetwork, ModelConfig, build_network

__all__ = [
    "Backbone",
    "BatchNorm",
    "CasiaNet",
    "Conv",
    "ConvNorm",
    "HypercolumnNetwork",
    "IResNet",
    "Mode",
    "ModelConfig",
    "build_network",
]
