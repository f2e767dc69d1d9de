"""ArcFace's ResNet, the paper's second backbone, laid out as in arcface_torch so that its weights fit."""

import flax.linen as nn
import jax

from ifr_jax.models.layers import BatchNorm, Conv, Mode

BLOCKS = {  # in each stage
    "iresnet18": (2, 2, 2, 2),
    "iresnet34": (3, 4, 6, 3),
    "iresnet50": (3, 4, 14, 3),
    "iresnet100": (3, 13, 30, 3),
}
WIDTHS = (64, 128, 256, 512)


class IResNet(nn.Module):
    """Returns its last three stages, at 1/4, 1/8 and 1/16 of the input's size."""

    stages: tuple[tuple[int, ...], ...]  # the channels of each block, as `ModelConfig.channels` gives them

    @nn.compact
    def __call__(self, images: jax.Array, mode: Mode) -> list[jax.Array]:
        stem, block = (nn.remat(_Stem), nn.remat(_Block)) if mode.remat else (_Stem, _Block)
        x, maps = stem(self.stages[0][0], name="stem")(images, mode), []
        for number, channels in enumerate(self.stages, 1):
            for index, features in enumerate(channels, 1):
                x = block(features, 2 if index == 1 else 1, name=f"stage{number}_block{index}")(x, mode)
            maps.append(x)
        return maps[-3:]


class _Stem(nn.Module):
    features: int

    @nn.compact
    def __call__(self, images: jax.Array, mode: Mode) -> jax.Array:
        return BatchNorm(prelu=True, name="norm")(Conv(self.features, name="conv")(images, mode), mode)


class _Block(nn.Module):
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        y = Conv(self.features, name="conv1")(BatchNorm(name="norm1")(x, mode), mode)
        y = Conv(self.features, 3, self.stride, name="conv2")(BatchNorm(prelu=True, name="norm2")(y, mode), mode)
        if self.stride > 1:
            x = BatchNorm(name="shortcut_norm")(Conv(self.features, 1, self.stride, name="shortcut")(x, mode), mode)
        return x + BatchNorm(name="norm3")(y, mode)
