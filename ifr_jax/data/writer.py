"""Writing faces as a tfds data set in array_record form, in one pass."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.proto import tf_example_pb2

from ifr_jax.data.manifest import FORMAT, Manifest
from ifr_jax.geometry.template import FACE_SIZE, FIVE_POINTS, symmetric

_NAME = "ifr_faces"
_FACES_PER_SHARD = 100_000


class StoredFace(NamedTuple):
    jpeg: bytes
    landmarks: np.ndarray | None
    way: str  # how it was aligned
    doubt: str = ""  # why it may not be its person's aligned face


class Writer:
    """Takes one person after another. tfds's own writers shuffle on disk, or compress the JPEGs again."""

    def __init__(self, folder: Path) -> None:
        self.counts: dict[str, int] = {}
        self.ways: Counter[str] = Counter()
        self.doubts: list[str] = []
        self._folder = folder
        self._names = tfds.core.ShardedFileTemplate(
            folder, "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}", _NAME, "train", "array_record"
        )
        self._shard: ArrayRecordWriter | None = None
        self._shard_lengths: list[int] = []
        self._digest = hashlib.sha256()
        self._shape_counts: Counter[int] = Counter()  # by number of points, as a list and a detector may mix
        self._shape_sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(()))

    @property
    def with_landmarks(self) -> int:
        return max(self._shape_counts.values(), default=0)

    def add_person(self, name: str, faces: Iterable[StoredFace]) -> None:
        label, count = len(self.counts), 0
        for face in faces:
            self._add_face(face, label)
            count += 1
            self.ways[face.way] += 1
            self.doubts += filter(None, [face.doubt])
        self.counts[name] = count

    def close(self) -> None:
        if self._shard:
            self._shard.close()
            self._shard = None

    def finish(self, named: bool) -> Manifest:
        """Closes the records and describes them, for tfds and for `open_prepared`."""
        self.close()
        shards = {path.name: path.stat().st_size for path in sorted(self._folder.glob("*.array_record-*"))}
        self._write_tfds_info(sum(shards.values()))
        self._digest.update(json.dumps(self.counts).encode() + (b"" if named else b"unnamed"))
        shape = FIVE_POINTS
        for points, count in self._shape_counts.most_common(1):
            shape = self._shape_sums[points] / count
        manifest = Manifest(
            fingerprint=self._digest.hexdigest(),
            people=list(self.counts),
            counts=list(self.counts.values()),
            template=symmetric(shape).tolist(),
            shards=shards,
            named=named,
        )
        manifest.write(self._folder)
        return manifest

    def _add_face(self, face: StoredFace, label: int) -> None:
        example = tf_example_pb2.Example()
        features = example.features.feature
        features["image"].bytes_list.value.append(face.jpeg)
        features["label"].int64_list.value.append(label)
        features["landmarks"].float_list.SetInParent()
        if (landmarks := face.landmarks) is not None:
            features["landmarks"].float_list.value.extend(landmarks.ravel().tolist())
            self._shape_counts[len(landmarks)] += 1
            self._shape_sums[len(landmarks)] = self._shape_sums[len(landmarks)] + landmarks
            self._digest.update(landmarks.tobytes())
        self._digest.update(face.jpeg)
        if self._shard is None or self._shard_lengths[-1] == _FACES_PER_SHARD:
            self.close()
            path = self._names.sharded_filepath(shard_index=len(self._shard_lengths), num_shards=None)
            self._shard = ArrayRecordWriter(str(path), "group_size:1,uncompressed,max_parallelism:1")
            self._shard_lengths.append(0)
        self._shard.write(example.SerializeToString(deterministic=True))
        self._shard_lengths[-1] += 1

    def _write_tfds_info(self, size: int) -> None:
        features = {
            "image": tfds.features.Image(shape=(FACE_SIZE, FACE_SIZE, 3), encoding_format="jpeg"),
            "label": tfds.features.ClassLabel(num_classes=len(self.counts)),
            "landmarks": tfds.features.Tensor(shape=(None, 2), dtype=np.float32),
        }
        version = tfds.core.Version(f"{FORMAT}.0.0")
        info = tfds.core.DatasetInfo(
            builder=tfds.core.DatasetIdentity(_NAME, version, str(self._folder), __name__),
            description="Aligned faces, made by `ifr prepare`.",
            features=tfds.features.FeaturesDict(features),
        )
        info.set_file_format("array_record")
        split = tfds.core.SplitInfo("train", self._shard_lengths, size, filename_template=self._names)
        info.set_splits(tfds.core.SplitDict([split]))
        info.write_to_directory(self._folder)
