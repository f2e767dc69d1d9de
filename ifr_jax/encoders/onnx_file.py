"""An ONNX recogniser as an `Encoder`, in onnxruntime. Nothing here imports JAX."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from ifr_jax import hub, process
from ifr_jax.encoders.convention import Convention, Given
from ifr_jax.encoders.encoder import Encoded, Encoder, fingerprint_of
from ifr_jax.encoders.onnx_inspection import expected_range, external_files, external_names, parse
from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE

_HUB = "hf://"
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_LEAST_SIZE, _LARGEST_BATCH = 4, 1024


def is_onnx(model: str | os.PathLike) -> bool:
    return str(model).startswith(_HUB) or (str(model).lower().endswith(".onnx") and not Path(model).is_dir())


class OnnxEncoder(Encoder):
    """Each core runs one face at a time: that is fastest, and no face's features depend on its batch."""

    def __init__(self, model: str | os.PathLike, given: Given = Given()) -> None:
        self.name, self.path = str(model), _local_file(str(model))
        proto = parse(self.path)
        for name in external_names(proto, self.path) if self.name.startswith(_HUB) else ():
            _local_file(f"{self.name.rpartition('/')[0]}/{name}", "")
        files = [self.path, *external_files(proto, self.path)]
        self._session = _open_session(self.path)
        self.source, layout, self._batch, self._dtype = self._read_input()
        if self._dtype == np.uint8:
            found = Convention(mean=(0.0,) * 3, deviation=(1.0,) * 3)
        else:
            found = expected_range(proto, self.source, self.path.parent)
        self.convention = given.over(dataclasses.replace(found, **layout))
        self.input = str(self.convention)
        self.output, self.size = self._read_output()
        self._fingerprint = fingerprint_of(dataclasses.asdict(self.convention), *(file.read_bytes() for file in files))

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def encode(self, faces: np.ndarray, by_part: bool = False) -> Encoded:
        batches = [faces[start : start + self._batch] for start in range(0, len(faces), self._batch)]
        with ThreadPoolExecutor(process.cores()) as pool:
            rows = [outputs[0].reshape(self._batch, -1) for outputs in pool.map(self._run, batches)]
        features = np.concatenate([np.zeros((0, self.size)), *rows], dtype=np.float32)[: len(faces)]
        if not np.isfinite(features).all():
            raise UserError(
                f"{self.name} gives features that are not finite, as {self.input}: check --mean and --deviation"
            )
        return Encoded(features)

    def _run(self, faces: np.ndarray, all_outputs: bool = False) -> list:
        batch: np.ndarray = self.convention.apply(np.resize(faces, (self._batch, *faces.shape[1:])))
        batch = batch.astype(self._dtype, copy=False)
        return self._session.run(None if all_outputs else [self.output], {self.source: batch})

    def _read_input(self) -> tuple[str, dict[str, Any], int, type]:
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _TYPES:
            raise self._refusal(f"it takes {' and '.join(_shape(given.shape) for given in inputs)}")
        batch, *sizes = (size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape)
        channels_last = sizes[0] != 3 and sizes[2] == 3
        height, width, channels = sizes if channels_last else (*sizes[1:], sizes[0])
        fits = height in (None, FACE_SIZE) and width in (None, FACE_SIZE, 96) and channels in (None, 3)
        if not fits or (batch or 1) > _LARGEST_BATCH:
            raise self._refusal(f"it takes {_shape(inputs[0].shape)}")
        layout = {"channels_last": channels_last, "width": width or FACE_SIZE}
        return inputs[0].name, layout, batch or 1, _TYPES[inputs[0].type]

    def _read_output(self) -> tuple[str, int]:
        """The first that is one vector for each face. Declared shapes are often missing or wrong, so it is run."""
        outputs = self._session.get_outputs()
        if len(outputs) > 4 and all(len(output.shape) in (2, 3) for output in outputs):
            raise self._refusal(
                f"it gives {len(outputs)} lists, as a face detector does; that belongs after --detector"
            )
        try:
            values = self._run(np.full((1, FACE_SIZE, FACE_SIZE, 3), 128, np.uint8), all_outputs=True)
        except Exception as error:  # onnxruntime's errors share no base class
            raise self._refusal(f"it fails on a face ({_first_line(error)})") from None
        shapes = [np.shape(value) for value in values]
        for output, shape in zip(outputs, shapes, strict=True):
            size = int(np.prod(shape)) // self._batch
            vectors = (
                (size,),
                (self._batch, size),
                (self._batch, 1, size),
                (self._batch, size, 1, 1),
                (self._batch, 1, 1, size),
            )
            if size >= _LEAST_SIZE and shape in vectors:
                return output.name, size
        raise self._refusal(f"it gives {' and '.join(map(_shape, shapes[:4]))}")

    def _refusal(self, cause: str) -> UserError:
        return UserError(
            f"{self.name} is not a face recogniser: {cause}. "
            "Give a model that turns an aligned face of 112 x 112 or 112 x 96 into one vector"
        )


def _local_file(model: str, suffix: str = ".onnx") -> Path:
    if model.startswith(_HUB):
        *repository, file = model.removeprefix(_HUB).split("/", 2)
        if len(repository) != 2 or not all(repository) or not file.lower().endswith(suffix):
            raise UserError(f"{model} does not name a model on the hub: write hf://OWNER/REPO/FILE.onnx")
        return hub.download("/".join(repository), file)
    if not Path(model).is_file():
        raise UserError(f"{model} does not exist: check the path")
    return Path(model)


def _open_session(path: Path) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise UserError(f"onnxruntime cannot open {path} ({_first_line(error)}): copy or export it again") from None


def _shape(sizes: Any) -> str:
    return " x ".join(str(size) if isinstance(size, int) else "any" for size in sizes) or "a number"


def _first_line(error: Exception) -> str:
    return ascii(str(error).strip().partition("\n")[0][:300])[1:-1]
