"""Any tensorflow-datasets set with pictures and identities, such as `celeb_a`."""

import struct
import sys
from array import array
from collections import defaultdict
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.proto import tf_example_pb2
from tqdm import tqdm

from ifr_jax.data.landmarks import as_points
from ifr_jax.data.sources import celeba
from ifr_jax.data.sources.source import Picture, Source, TfdsFields
from ifr_jax.errors import UserError

_USUAL_IDENTITIES = ("identity/Identity_No", "identity", "person", "label")
_CELEB_A_POINTS = ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
_USUAL_LANDMARKS = (["landmarks"], [f"landmarks/{point}_{axis}" for point in _CELEB_A_POINTS for axis in "xy"])


def build_tfds(name: str, fields: TfdsFields) -> Path:
    """The folder of a data set in tfds's catalogue, which tfds downloads and builds unless it has."""
    try:
        with redirect_stdout(sys.stderr):
            builder = tfds.builder(name)
            if not builder.is_prepared():
                _check_before_download(builder, fields)
                config = tfds.download.DownloadConfig(try_download_gcs=False)
                builder.download_and_prepare(download_config=config, file_format="array_record")
    except UserError:
        raise
    except Exception as error:  # each data set's builder fails in its own ways
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"tfds cannot build {name} ({cause}): give the folder of a built copy") from error
    return Path(builder.data_dir)


def _check_before_download(builder: Any, fields: TfdsFields) -> None:
    """tfds opens its catalogue's archives with TensorFlow, and reaches Google Drive with bs4, but declares neither."""
    is_celeba = builder.name == "celeb_a"
    needs = ["tensorflow"] * type(builder).__module__.startswith("tensorflow_datasets.") + ["bs4"] * is_celeba
    if lacking := [module for module in needs if not find_spec(module)]:
        other = f"a folder with CelebA's own {', '.join(celeba.FILES)}" if is_celeba else "the folder of a built copy"
        raise UserError(
            f"tfds needs {' and '.join(lacking)} to build {builder.name}, so nothing was downloaded: "
            f"give {other}, or `pip install {' '.join(lacking)}`"
        )
    _choose_features(_flatten(builder.info.features), fields, builder.name)


def _choose_features(features: dict[str, Any], fields: TfdsFields, source: object) -> tuple[str, list[str]]:
    """The names of the identity and of the landmarks."""
    identity = fields.identity or next((name for name in _USUAL_IDENTITIES if name in features), "identity")
    usual = next((names for names in _USUAL_LANDMARKS if set(names) <= set(features)), [])
    landmarks = fields.landmarks.split(",") if fields.landmarks else usual
    for option, names in [("image", [fields.image]), ("identity", [identity]), ("landmark", landmarks)]:
        for name in set(names) - set(features):
            raise UserError(f"{source} has no {name!r}: give --{option}-feature one of {', '.join(features)}")
    if not isinstance(features[fields.image], tfds.features.Image):
        raise UserError(f"{fields.image!r} of {source} is not a picture: give another --image-feature")
    return identity, landmarks


def read_tfds(folder: Path, fields: TfdsFields) -> Source:
    """A built data set: the folder with its `dataset_info.json`."""
    try:
        builder = tfds.builder_from_directory(folder)
    except Exception as error:  # from JSON, protobuf or tfds
        raise UserError(f"tfds cannot open {folder} ({error}): build or copy the data set again") from error
    features = _flatten(builder.info.features)
    identity, landmarks = _choose_features(features, fields, folder)
    records = _records(builder, fields.split)

    people = defaultdict(list)
    values, widths = array("f"), set()
    name_of = getattr(features[identity], "int2str", str)
    for index in tqdm(range(len(records)), "index", unit="face", delay=2, disable=None):
        example = _parse(records[index])
        person, *others = example.get(identity) or [-1]
        if others or person == -1:
            raise UserError(f"{folder}: example {index} has no single {identity!r}; try another split or feature")
        people[person.decode(errors="replace") if isinstance(person, bytes) else name_of(person)].append(index)
        numbers = [number for name in landmarks for number in example[name]]
        values.extend(numbers)
        widths.add(len(numbers))
    if len(widths) > 1:
        raise UserError(f"{folder}: examples differ in their number of landmarks; give another feature")
    points = as_points(np.asarray(values).reshape(len(records), -1), str(folder)) if values else None

    def load(index: int) -> Picture:
        (encoded,) = _parse(records[index])[fields.image]
        return Picture(f"{builder.name} example {index}", encoded, None if points is None else points[index])

    return Source(people, f"the split {fields.split!r} of {folder}, with the person from {identity!r}", load)


def _flatten(features: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(features, tfds.features.FeaturesDict):
        return {prefix.rstrip("/"): features}
    return {name: leaf for key in sorted(features) for name, leaf in _flatten(features[key], f"{prefix}{key}/").items()}


def _parse(record: bytes) -> dict[str, Any]:
    features = tf_example_pb2.Example.FromString(record).features.feature
    return {name: getattr(one, one.WhichOneof("kind") or "float_list").value for name, one in features.items()}


def _records(builder: Any, split: str) -> Any:
    """The serialised examples, with random access."""
    splits = builder.info.splits
    if split not in list(splits):
        raise UserError(f"{builder.data_dir} has no split {split!r}: give --split one of {', '.join(splits)}")
    if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        return _TFRecords([Path(path) for path in splits[split].filepaths])
    return builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)


class _TFRecords:
    """tfds's default format, which tfds itself reads only through TensorFlow."""

    _HEADER = struct.Struct("<Q4x")  # a length and its checksum; another checksum follows the data

    def __init__(self, paths: list[Path]) -> None:
        self._places: list[tuple[Path, int, int]] = []
        for path in paths:
            offset, size = 0, path.stat().st_size
            with path.open("rb") as file:
                while offset + self._HEADER.size <= size:
                    (length,) = self._HEADER.unpack(file.read(self._HEADER.size))
                    self._places.append((path, file.tell(), length))
                    offset = file.seek(min(length, size) + 4, 1)
            if offset != size:
                raise UserError(f"{path} is truncated or damaged: build or copy the data set again")

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> bytes:
        path, offset, length = self._places[index]
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
