"""The hypercolumn network in PyTorch, holding our weights."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ifr_jax.bench.case import Case

Weights = Mapping[str, np.ndarray]


class Layer(nn.Module):
    """A convolution, batch norm, and an ELU, a PReLU if the weights have its slopes, or neither."""

    def __init__(self, weights: Weights, conv: str, norm: str, stride: int = 1, elu: bool = False) -> None:
        super().__init__()
        kernel = torch.from_numpy(weights[f"params/{conv}/kernel"]).permute(3, 2, 0, 1)
        outputs, inputs, size, _ = kernel.shape
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.conv.weight.data.copy_(kernel)
        self.norm: nn.Module = _batch_norm(weights, norm)
        self.activation: nn.Module = nn.ELU(inplace=True) if elu else nn.Identity()
        if f"params/{norm}/slope" in weights:
            self.activation = nn.PReLU(outputs)
            self.activation.weight.data.copy_(torch.from_numpy(weights[f"params/{norm}/slope"]))

    def forward(self, x: Tensor, size: torch.Size | None = None) -> Tensor:
        x = self.conv(x)
        return self.activation(self.norm(x if size is None else functional.interpolate(x, size, mode="bilinear")))

    def fold_norm(self) -> None:
        """For inference: batch norm becomes part of the convolution."""
        assert isinstance(self.norm, nn.BatchNorm2d)
        self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class Block(nn.Module):
    """An IResNet's. Its first batch norm cannot be folded, because the zero padding comes after it."""

    def __init__(self, weights: Weights, name: str, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _batch_norm(weights, f"{name}/norm1"),
            Layer(weights, f"{name}/conv1", f"{name}/norm2"),
            Layer(weights, f"{name}/conv2", f"{name}/norm3", stride),
        )
        self.shortcut = Layer(weights, f"{name}/shortcut", f"{name}/shortcut_norm", 2) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x))


class Network(nn.Module):
    def __init__(self, case: Case, weights: Weights) -> None:
        super().__init__()
        layers = _iresnet_stage if case.residual else _casianet_stage
        self.stages = nn.ModuleList(nn.Sequential(*layers(case, weights, n + 1)) for n in range(len(case.channels)))
        self.projections = nn.ModuleList(Layer(weights, f"head/project{n}", f"head/norm{n}", elu=True) for n in (1, 2))
        self.psi = Layer(weights, "head/psi/conv", "head/psi/norm")

    def forward(self, images: Tensor) -> Tensor:
        maps = [images]
        for stage in self.stages:
            maps = [*maps[-2:], stage(maps[-1])]
        finest, *coarser = maps
        parts = [finest, *(layer(x, finest.shape[2:]) for layer, x in zip(self.projections, coarser, strict=True))]
        return self.psi(torch.cat([functional.normalize(part) for part in parts], 1))


def _casianet_stage(case: Case, weights: Weights, number: int) -> Iterator[nn.Module]:
    count = len(case.channels[number - 1])
    for index in range(1, count + 1):
        name, stride = f"backbone/stage{number}/layer{index}", 2 if number > 1 and index == 1 else 1
        yield Layer(weights, f"{name}/conv", f"{name}/norm", stride, elu=(number, index) != (len(case.channels), count))


def _iresnet_stage(case: Case, weights: Weights, number: int) -> Iterator[nn.Module]:
    if number == 1:
        yield Layer(weights, "backbone/stem/conv", "backbone/stem/norm")
    for index in range(1, len(case.channels[number - 1]) + 1):
        yield Block(weights, f"backbone/stage{number}_block{index}", 2 if index == 1 else 1)


def _batch_norm(weights: Weights, name: str) -> nn.BatchNorm2d:
    scale, bias = (torch.from_numpy(weights[f"params/{name}/{array}"]) for array in ("scale", "bias"))
    norm = nn.BatchNorm2d(len(scale))
    norm.weight.data.copy_(scale)
    norm.bias.data.copy_(bias)
    return norm
