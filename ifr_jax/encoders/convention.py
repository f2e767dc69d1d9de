"""What a model file expects as its input."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE

Channels = tuple[float, float, float]


@dataclasses.dataclass(frozen=True)
class Convention:
    """The model is given `(pixel - mean) / deviation`, with both in its own order of channels."""

    bgr: bool = False
    mean: Channels = (127.5,) * 3
    deviation: Channels = (127.5,) * 3
    channels_last: bool = False
    width: int = FACE_SIZE  # 96 takes the middle columns, which is that alignment

    def apply(self, faces: np.ndarray) -> np.ndarray:
        """The float32 input for stored `faces` (N, 112, 112, 3)."""
        margin = (FACE_SIZE - self.width) // 2
        planes = faces[:, :, margin : FACE_SIZE - margin, :: -1 if self.bgr else 1].transpose(0, 3, 1, 2)
        planes = planes.astype(np.float32, order="C")
        planes -= np.array(self.mean, np.float32)[:, None, None]
        planes /= np.array(self.deviation, np.float32)[:, None, None]
        return planes.transpose(0, 2, 3, 1) if self.channels_last else planes

    def __str__(self) -> str:
        def listed(values: Channels) -> str:
            return ",".join(f"{value:g}" for value in (values if len(set(values)) > 1 else values[:1]))

        layout = f"{FACE_SIZE} x {self.width}, {'NHWC' if self.channels_last else 'NCHW'}"
        return f"{'BGR' if self.bgr else 'RGB'}, mean {listed(self.mean)}, deviation {listed(self.deviation)}, {layout}"


@dataclasses.dataclass(frozen=True)
class Given:
    """What the user says of that input. None leaves it to be found from the file."""

    bgr: bool | None = None
    mean: float | Sequence[float] | None = None
    deviation: float | Sequence[float] | None = None

    def refuse_for(self, model: object) -> None:
        """For a model that is not an ONNX file, and so has its own input."""
        if any(value is not None for value in vars(self).values()):
            raise UserError(f"{model} is not an ONNX file, so it needs no --bgr, --mean or --deviation: leave them out")

    def over(self, found: Convention) -> Convention:
        mean, deviation = _channels(self.mean, "mean") or found.mean, _channels(self.deviation, "deviation")
        if deviation and min(deviation) <= 0:
            raise UserError(f"the deviation is {self.deviation}: it must be above 0")
        return dataclasses.replace(found, bgr=bool(self.bgr), mean=mean, deviation=deviation or found.deviation)


def _channels(given: object, name: str) -> Channels | None:
    if given is None:
        return None
    try:
        first, second, third = np.broadcast_to(np.array(given, float), 3).tolist()
    except (TypeError, ValueError):
        first = second = third = np.nan
    if not np.isfinite([first, second, third]).all():
        raise UserError(f"the {name} is {given!r}: give one number, or one for each of the three channels")
    return first, second, third
