"""Labeled Faces in the Wild, from the copy that scikit-learn and tfds use."""

import tarfile
import tempfile
from pathlib import Path

import pooch

from ifr_jax.data.sources.folders import read_folders
from ifr_jax.data.sources.source import Source
from ifr_jax.data.tables import read_rows
from ifr_jax.errors import UserError

BASE_URL = "https://ndownloader.figshare.com/files"
FILES = {  # the address under BASE_URL, and the SHA-256
    "pairs.txt": ("5976006", "ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592"),
    "pairsDevTrain.txt": ("5976012", "1d454dada7dfeca0e7eab6f65dc4e97a6312d44cf142207be28d688be92aabfa"),
    "pairsDevTest.txt": ("5976009", "7cb06600ea8b2814ac26e946201cdb304296262aad67d046a16a7ec85d0ff87c"),
    "lfw.tgz": ("5976018", "055f7d9c632d7370e6fb4afc7468d40f970c34a80d4c6f50ffec63f5a8d536c0"),
}


def read_lfw(folder: Path) -> Source:
    """Downloads what `folder` lacks. The people of `pairsDevTest.txt` are held out."""
    for name, (address, checksum) in FILES.items():
        _fetch(f"{BASE_URL}/{address}", checksum, folder / name)
    if not (folder / "lfw").exists():
        with tarfile.open(folder / "lfw.tgz") as archive, tempfile.TemporaryDirectory(dir=folder) as partial:
            archive.extractall(partial, filter="data")
            Path(partial, "lfw").rename(folder / "lfw")
    held_out = {cell for row in read_rows(folder / "pairsDevTest.txt") for cell in row.cells}
    people = {name: paths for name, paths in read_folders(folder / "lfw").people.items() if name not in held_out}
    note = f"The people of {folder / 'pairsDevTest.txt'} are held out for testing."
    return Source(people, f"the folders {folder / 'lfw/PERSON'}", notes=[note])


def _fetch(url: str, checksum: str, path: Path) -> None:
    try:
        pooch.retrieve(url, f"sha256:{checksum}", path.name, path.parent, progressbar=True)
    except ValueError as error:
        raise UserError(f"{url} did not match the checksum of {path.name}, and was discarded: try again") from error
    except OSError as error:
        raise UserError(f"cannot download {url} ({type(error).__name__}): save it as {path} by hand") from error
