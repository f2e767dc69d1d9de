"""Reading what `prepare` wrote: a tfds data set in array_record form."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from etils import epath

from ifr_jax.data.batch import Batch
from ifr_jax.data.locations import in_bucket, locate
from ifr_jax.data.manifest import Manifest
from ifr_jax.errors import Outage, UserError
from ifr_jax.geometry.template import FACE_SIZE

_RECORDS_AT_ONCE = 1024


class Prepared:
    """Aligned faces with random access. Only `read` opens the records."""

    def __init__(self, path: epath.Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest
        self.fingerprint = manifest.fingerprint  # of the content, wherever it lies
        self.people = manifest.people  # by class
        self.named = manifest.named  # if not, who is who is unknown, and each face is a class of its own
        self.labels = np.repeat(np.arange(len(self.people), dtype=np.int32), manifest.counts)  # ascending
        self.template = np.array(manifest.template, np.float32)

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: Sequence[int] | np.ndarray) -> Batch:
        """The faces at `indices`. Those without landmarks take the template's."""
        keys = [int(index) for index in indices]
        labels = self.labels[keys]
        images = np.empty((len(keys), FACE_SIZE, FACE_SIZE, 3), np.uint8)
        landmarks = np.tile(self.template, (len(keys), 1, 1))
        for row, features in enumerate(self._features(keys)):
            if features["label"].int64_list.value[0] != labels[row]:
                raise UserError(f"{self.path}: the records and the list of people differ; prepare it again")
            simplejpeg.decode_jpeg(features["image"].bytes_list.value[0], buffer=images[row])
            points = features["landmarks"].float_list.value
            if len(points) == self.template.size:
                landmarks[row].flat = points[:]
        return Batch(images, labels, landmarks)

    def sample(self, faces: int, batch_size: int = 64) -> Iterator[Batch]:
        """Up to so many `faces`, the same ones every time, from as many people as possible."""
        chosen = np.sort(np.argsort(self.ranks, kind="stable")[:faces])
        return (self.read(chosen[start : start + batch_size]) for start in range(0, len(chosen), batch_size))

    @property
    def ranks(self) -> np.ndarray:
        """Each face's place, from 0, among the faces of its person."""
        return np.arange(len(self)) - np.searchsorted(self.labels, self.labels)

    def matches_fingerprint(self) -> bool:
        """Reads every record, and works the fingerprint out as `Writer` did."""
        digest = hashlib.sha256()
        try:
            for start in range(0, len(self), _RECORDS_AT_ONCE):
                for features in self._features(list(range(start, min(start + _RECORDS_AT_ONCE, len(self))))):
                    digest.update(np.array(features["landmarks"].float_list.value, np.float32).tobytes())
                    digest.update(features["image"].bytes_list.value[0])
        except Exception:  # tfds, array_record and protobuf each have their own kinds for a damaged file
            return False
        counts = dict(zip(self.people, self.manifest.counts, strict=True))
        digest.update(json.dumps(counts).encode() + (b"" if self.named else b"unnamed"))
        return digest.hexdigest() == self.fingerprint

    def _features(self, keys: list[int]) -> Iterator[Any]:
        from tensorflow_datasets.proto import tf_example_pb2

        return (tf_example_pb2.Example.FromString(record).features.feature for record in self._records(keys))

    def _records(self, keys: list[int]) -> Sequence[bytes]:
        try:
            # A bulk read starts a thread for each shard, which pays only against a network's latency.
            if in_bucket(self.path):
                return self._source.__getitems__(keys)
            return [self._source[key] for key in keys]
        except RuntimeError as error:
            if in_bucket(self.path):
                raise Outage(f"{self.path} cannot be read ({error}): try again, or copy the data again") from error
            raise UserError(f"{self.path} is damaged ({error}): copy or prepare it again") from error

    @cached_property
    def _source(self) -> Any:
        import tensorflow_datasets as tfds

        # tfds's own decoding goes feature by feature, and takes longer than the JPEG does.
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        return tfds.builder_from_directory(self.path).as_data_source("train", deserialize_method=raw)

    def __getstate__(self) -> dict[str, Any]:
        """A worker process opens the files for itself."""
        return {key: value for key, value in vars(self).items() if key != "_source"}


def open_prepared(path: str | Path) -> Prepared:
    """The data set in a local folder or under `gs://`."""
    folder = locate(path)
    manifest = Manifest.read(folder)
    for name, size in manifest.shards.items():
        if not (folder / name).exists() or (folder / name).stat().length != size:
            raise UserError(f"{folder / name} is missing or cut short: copy or prepare the data again")
    return Prepared(folder, manifest)
