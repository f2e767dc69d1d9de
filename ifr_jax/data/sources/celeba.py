"""CelebA's own files: `img_align_celeba/`, `identity_CelebA.txt` and `list_landmarks_align_celeba.txt`."""

from dataclasses import replace
from pathlib import Path

from ifr_jax.data.images import read_file
from ifr_jax.data.landmarks import read_landmarks
from ifr_jax.data.sources.lists import read_list
from ifr_jax.data.sources.source import Picture, Source
from ifr_jax.errors import UserError

FILES = PICTURES, IDENTITIES, LANDMARKS = "img_align_celeba", "identity_CelebA.txt", "list_landmarks_align_celeba.txt"


def holds_celeba(folder: Path) -> bool:
    return any(_find(folder, name) for name in (PICTURES, IDENTITIES))


def read_celeba(folder: Path) -> Source:
    pictures, identities, landmarks = (_require(folder, name) for name in FILES)
    if (pictures / PICTURES).is_dir():  # as some archives unpack
        pictures /= PICTURES
    listed = read_landmarks(landmarks)
    points = dict(zip(listed.names, listed.points, strict=True))

    def load(path: str) -> Picture:
        return Picture(path, read_file(path), points.get(Path(path).name))

    origin = f"CelebA in {pictures}, with the people of {identities}"
    return replace(read_list(identities, pictures, person_column=2), origin=origin, load=load)


def _find(folder: Path, name: str) -> Path | None:
    """The makers keep lists in `Anno` and pictures in `Img`. Some copies have the lists as CSV."""
    places = (folder / inner / file for inner in (".", "Anno", "Img") for file in (name, name.replace(".txt", ".csv")))
    return next((place for place in places if place.exists()), None)


def _require(folder: Path, name: str) -> Path:
    if found := _find(folder, name):
        return found
    raise UserError(f"{folder} looks like CelebA, but lacks {name}: unpack or copy it there")
