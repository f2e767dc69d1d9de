"""Data in a bucket, copied to this host's disk. A bucket serves large files fast, but only a few thousand a second."""

import hashlib
import logging
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
from etils import epath
from tqdm import tqdm

from ifr_jax.cache import cache_folder
from ifr_jax.data.locations import in_bucket
from ifr_jax.data.manifest import MANIFEST
from ifr_jax.data.prepared import Prepared
from ifr_jax.errors import Outage, UserError
from ifr_jax.files import check_writable, write_file

_DESCRIPTIONS = ("dataset_info.json", "features.json")  # tfds's
_STREAMS, _CHUNK = 8, 32 << 20
_SPARE = 1 << 30  # bytes that a copy leaves free
_ELSEWHERE = "set XDG_CACHE_HOME to a folder on a larger disk, or read from the bucket with train.copy_data=false"

_log = logging.getLogger(__name__)


def local_copy(data: Prepared) -> Prepared:
    """The same data on this host's disk. It is copied once, and a copy that was interrupted carries on."""
    if not in_bucket(data.path):
        return data
    if any(Path(name).name != name or ".array_record-" not in name for name in data.manifest.shards):
        raise UserError(f"{data.path / MANIFEST} is damaged: copy or prepare the data again")
    identity = f"{data.fingerprint} {sorted(data.manifest.shards.items())}"
    folder = cache_folder("data") / hashlib.sha256(identity.encode()).hexdigest()[:16]
    check_writable(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # faces are biometric
    with filelock.FileLock(folder.with_suffix(".lock")):  # other jobs on this host wait, and then use the same copy
        if not _is_whole(data, folder):
            _complete(data, folder)
    _log.info("Reading %s from its copy in %s.", data.path, folder)
    return Prepared(epath.Path(folder), data.manifest)


def _is_whole(data: Prepared, folder: Path) -> bool:
    """The manifest comes last, once the rest is checked."""
    described = all((folder / name).exists() for name in (MANIFEST, *_DESCRIPTIONS))
    return described and all(_size(folder / name) == size for name, size in data.manifest.shards.items())


def _complete(data: Prepared, folder: Path) -> None:
    (folder / MANIFEST).unlink(missing_ok=True)
    total, held = sum(data.manifest.shards.values()), sum(_size(folder / name) for name in data.manifest.shards)
    if (needed := total - held + _SPARE) > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"there is no room to copy {data.path} to {folder}: it needs {needed / 1e9:.1f} GB, and "
            f"{free / 1e9:.1f} GB are free. Make room, {_ELSEWHERE}"
        )
    _log.info("Copying %.1f GB from %s to this host's disk.", (total - held) / 1e9, data.path)
    for name in _DESCRIPTIONS:
        (folder / name).unlink(missing_ok=True)
    stop = threading.Event()
    with (
        tqdm(desc="copy", total=total, initial=held, unit="B", unit_scale=True, delay=2, mininterval=1) as bar,
        ThreadPoolExecutor(_STREAMS) as pool,
    ):
        try:
            names = (*_DESCRIPTIONS, *data.manifest.shards)
            list(pool.map(lambda name: _append(data.path / name, folder / name, bar, stop), names))
        finally:
            stop.set()
    if not Prepared(epath.Path(folder), data.manifest).matches_fingerprint():
        shutil.rmtree(folder)
        if held:
            raise Outage(f"the interrupted copy of {data.path} was damaged, and is removed: run the command again")
        raise UserError(f"{data.path} does not match its fingerprint: copy the prepared data to the bucket again")
    write_file(folder / MANIFEST, data.manifest.model_dump_json().encode())


def _append(source: epath.Path, target: Path, bar: tqdm, stop: threading.Event) -> None:
    """Adds to `target` what it lacks of `source`."""
    while not stop.is_set() and (chunk := _read(source, _size(target))):
        try:
            with target.open("ab") as file:
                file.write(chunk)
        except OSError as error:
            raise UserError(f"cannot write {target} ({error.strerror}): make room, {_ELSEWHERE}") from None
        bar.update(len(chunk))


def _read(source: epath.Path, start: int) -> bytes:
    try:
        with source.open("rb") as file:
            file.seek(start)
            return file.read(_CHUNK)
    except FileNotFoundError:
        raise UserError(f"{source} is missing: copy the prepared data to the bucket again") from None
    except Exception as error:  # gcsfs and the libraries under it raise many kinds
        raise Outage(f"{source} cannot be read ({str(error)[:300]}): the same command carries on the copy") from error


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
