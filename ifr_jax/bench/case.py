"""What one timing measures. Both frameworks read it, so it imports neither."""

import dataclasses
import statistics
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

LOSS_JOBS = ("losses", "lmf", "sad_response", "sad_filter", "fad")
CLASSES = 10_575  # CASIA-WebFace's people
# The `classifier` job's objective and optimiser:
COSFACE = {"scale": 64.0, "margin": 0.35}
SGD = {"rate": 0.1, "momentum": 0.9, "weight_decay": 5e-4}


@dataclasses.dataclass(frozen=True)
class Case:
    """The paper's objective, on a network of these sizes."""

    job: str  # one of LOSS_JOBS, "step", "embed", "classifier" or "input"
    batch: int  # faces; losses, step and classifier also process their occluded twins
    dtype: str
    channels: tuple[tuple[int, ...], ...]  # as `ModelConfig.channels` gives them
    filters: int
    map_size: int
    keep: int
    residual: bool = False  # an IResNet, in place of CASIA-Net
    crop: int = 96
    gradients: bool = True
    remat: bool = False
    workers: int = 0
    data: str | None = None  # prepared faces for "input"
    classes: int = CLASSES  # these three are for "classifier"
    sample_rate: float = 1.0
    sparse_peer: bool = False  # PyTorch too updates only the sampled rows
    repeats: int = 7

    @property
    def fad_keep(self) -> int:
        return round(self.filters * 260 / 320)

    @property
    def hypercolumn(self) -> int:
        return 3 * self.channels[-3][-1]

    def is_maps(self, array: np.ndarray) -> bool:
        """Whether one of `loss_inputs` is the response maps."""
        return array.ndim == 4 and array.shape[1] == self.map_size

    @property
    def flops(self) -> int:
        """Of the matrix products when done plainly. Winograd and sparsity do the same work with fewer."""
        positions, passes = self.map_size**2, 1 + self.gradients
        response = 2 * self.batch * positions * self.filters**2 * passes
        kernel = 9 * self.hypercolumn * self.filters**2 * passes
        network = 9 * positions * self.hypercolumn * self.filters
        network += sum(weights * positions * 16 // 4**halvings for weights, halvings in self._convolutions())
        products = {
            "losses": response + kernel,
            "sad_response": response,
            "sad_filter": kernel,
            "classifier": round(6 * self.batch * self.sample_rate * self.classes * self.filters),
            "embed": self.batch * network,
            "step": response + kernel + 6 * self.batch * (network + CLASSES * self.filters),
        }
        return 2 * products.get(self.job, 0)

    def _convolutions(self) -> Iterator[tuple[int, int]]:
        """Each of the backbone's: its number of weights, and how often the image is halved up to its output."""
        before = 3
        if self.residual:
            before = self.channels[0][0]
            yield 9 * 3 * before, 0
        for number, stage in enumerate(self.channels):
            for index, after in enumerate(stage):
                yield 9 * before * after, number + (self.residual and index > 0)
                if self.residual:
                    yield 9 * after * after + (before * after if index == 0 else 0), number + 1
                before = after


@dataclasses.dataclass(frozen=True)
class Work:
    """One side of a case, ready to run."""

    call: Callable[[], Any]  # returns once the device has finished
    results: Callable[[Any], dict[str, Any]]  # of the first call, to compare with the other side's
    given: dict[str, Any] = dataclasses.field(default_factory=dict)  # weights and inputs for the other side
    calls: int = 1  # how many times `call` does the work


def loss_inputs(case: Case) -> list[np.ndarray]:
    """What a loss job takes. Batches hold the clean faces, then their twins."""
    psi = (2 * case.batch, case.map_size, case.map_size, case.filters)
    kernel, embeddings = (3, 3, case.hypercolumn, case.filters), (2 * case.batch, case.filters)
    shapes: dict[str, list] = {"losses": [psi, kernel], "sad_filter": [kernel], "fad": [embeddings]}
    return [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes.get(case.job, [psi])]


def time_calls(call: Callable[[], object], repeats: int) -> dict[str, float]:
    """The median and range, after three calls that let caches and the allocator settle."""
    seconds = timeit.repeat(call, number=1, repeat=3 + repeats)[3:]
    return {"seconds": statistics.median(seconds), "fastest": min(seconds), "slowest": max(seconds)}
