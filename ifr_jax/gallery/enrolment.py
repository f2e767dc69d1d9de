"""Adding people to a gallery, and removing them."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ifr_jax.data.faces import Alignment, Face
from ifr_jax.data.given import split
from ifr_jax.data.images import PictureError, is_image_name
from ifr_jax.data.sources.folders import read_folders
from ifr_jax.data.sources.source import Source
from ifr_jax.data.tally import printable
from ifr_jax.errors import UserError
from ifr_jax.files import AnyPath, as_path, check_output
from ifr_jax.gallery.compatibility import check_model, fitted
from ifr_jax.gallery.embedding import embed_faces, log_faults, pictures_in, read_pictures
from ifr_jax.gallery.stamps import absolute
from ifr_jax.gallery.stored import Gallery, locked, write
from ifr_jax.recognizer import Recognizer

_LONGEST_NAME = 256  # every entry's name takes the room of the longest


class Change(NamedTuple):
    gallery: Gallery  # as it is now
    added: Gallery  # the new entries, with the pictures that were `skipped`
    removed: Gallery  # the entries that went, or were replaced


def enroll(
    model: Recognizer,
    pictures: Any,
    gallery: AnyPath | Gallery,
    alignment: Alignment | None = None,
    *,
    name: str | None = None,
    replace: bool = False,
    face: int | None = None,
    person_level: int | Sequence[int] = (),
    named: bool = True,
) -> Change:
    """Adds people to a gallery's file, which is made if need be. A `Gallery` stays as it is: use the result's.

    Args:
        pictures: files and folders, whose folders name the people; any pictures of the person `name`; or a dict of
            names and pictures.
        replace: these people lose their earlier faces.
        face: which face of each picture is the person's, from the left and from 1. By default it is the main one.
        person_level: which folder below a given one names the person, as in `ifr prepare`.
        named: if not, every face is added, without a name.
    """
    check_model(model)
    if not named and (name is not None or replace or face or person_level):
        raise UserError("--no-names adds every face as nobody's: leave out --name, --replace, --face, --person-level")
    if face is not None and not (isinstance(face, int) and face > 0):
        raise UserError(f"the face is {face!r}: give its number from the left, starting at 1")
    label = "the gallery" if isinstance(gallery, Gallery) else str(_checked(gallery))
    mirror = (before := _existing(gallery)) is None or fitted(before, model, label).mirror
    del before
    skipped: list[PictureError] = []
    people = _people(pictures, name, np.ravel(person_level).tolist(), skipped) if named else [("", pictures)]
    new = embed_faces(model, _faces(people, alignment, face, skipped), mirror, True, skipped)
    log_faults(new)
    once = {(_identity(new, row), new.names[row]): row for row in range(len(new.paths))}
    new = new.select(np.array(sorted(once.values()), int))

    def add(old: Gallery | None) -> Change:
        old = new.select(np.arange(0)) if old is None else fitted(old, model, label)
        if old.mirror != mirror:
            raise UserError(f"{label} was replaced meanwhile by one with another mirror setting: repeat the command")
        added = new if named else _without_enrolled(new, old)
        gone = _given_again(old, added) | (replace & np.isin(old.names, added.names))
        after = added if gone.all() and len(added.paths) else old.select(~gone).extend(added)
        return Change(after, added, old.select(gone))

    return _changed(gallery, add)


def remove(gallery: AnyPath | Gallery, names: Any = (), *, stale: bool = False) -> Change:
    """Removes people by name, or entries by their picture's path; with `stale`, also those of changed or gone files."""
    wanted = list(names) if isinstance(names, Iterable) and not isinstance(names, str | bytes) else [names]
    if not all(isinstance(name, str | os.PathLike) for name in wanted):
        raise UserError("give the people to remove as strings: one name, or a list of them")
    if not isinstance(gallery, Gallery) and not _checked(gallery).exists():
        raise UserError(f"{gallery} does not exist: give a gallery's file")

    def drop(old: Gallery | None) -> Change:
        if old is None:
            raise UserError(f"{gallery} is empty: give a gallery's file")
        gone = np.zeros(len(old.paths), bool)
        gone[list(old.stale()) if stale else []] = True
        for name in map(os.fspath, wanted):
            if not (rows := old.names == _name(name)).any():
                rows = (old.paths == name) | (old.files == os.fsencode(absolute(name)))
            if not rows.any():
                raise UserError(f"{name!r} is not in the gallery, so nothing was removed: --list shows who is")
            gone |= rows
        return Change(old.select(~gone), old.select(np.arange(0)), old.select(gone))

    return _changed(gallery, drop)


def _checked(gallery: AnyPath) -> Path:
    if is_image_name((path := as_path(gallery, "the gallery")).name):
        raise UserError(f"{path} is the name of a picture: give the gallery one such as people.npz")
    return check_output(path)


def _existing(gallery: AnyPath | Gallery) -> Gallery | None:
    if isinstance(gallery, Gallery):
        return gallery
    return Gallery.open(gallery) if Path(gallery).exists() and Path(gallery).stat().st_size else None


def _changed(gallery: AnyPath | Gallery, change: Callable[[Gallery | None], Change]) -> Change:
    """The file is read again under the lock, so that what another writer has added stays."""
    if isinstance(gallery, Gallery):
        return change(gallery)
    with locked(path := Path(gallery)):
        result = change(_existing(path))
        write(result.gallery, path)
    return result


def _identity(gallery: Gallery, row: int) -> tuple:
    """Equal for two entries of the same face, in the same state of the same picture."""
    return gallery.file(row), gallery.stamps[row]["digest"].item(), gallery.places[row]["number"].item()


def _without_enrolled(new: Gallery, old: Gallery) -> Gallery:
    """A nameless copy of a person's face would outlive their removal."""
    rows = np.flatnonzero((old.names != "") & np.isin(old.files, new.files))
    enrolled = {_identity(old, row) for row in rows.tolist()}
    return new.select(np.array([_identity(new, row) not in enrolled for row in range(len(new.paths))], bool))


def _given_again(old: Gallery, new: Gallery) -> np.ndarray:
    """The entries that `new` ones supersede. A file that now shows someone else leaves the earlier person enrolled."""
    rows = range(len(new.paths))
    faces = {_identity(new, row) for row in rows if new.names[row]}
    pictures = {new.picture(row) for row in rows}
    owned = {(new.picture(row), new.names[row]) for row in rows}
    again = np.zeros(len(old.paths), bool)
    for row in np.flatnonzero(np.isin(old.files, new.files) | (old.files == b"")).tolist():
        picture, is_format_1 = old.picture(row), not (old.names[row] or old.places[row]["count"])
        same_picture = picture in pictures if is_format_1 else (picture, old.names[row]) in owned
        again[row] = same_picture or _identity(old, row) in faces
    return again


def _people(pictures: Any, name: str | None, levels: list[int], strays: list[PictureError]) -> list[tuple[str, Any]]:
    """Each person's name, with some of their pictures."""
    if name is not None or isinstance(pictures, Mapping):
        return [(_name(key), own) for key, own in (pictures if name is None else {name: pictures}).items()]
    people: list[tuple[str, Any]] = []
    for item in [pictures] if isinstance(pictures, Face | Gallery) else split(pictures)[0]:
        if not isinstance(item, str | os.PathLike):
            raise UserError(f"a {type(item).__name__} has no folder to name it: give `name`, or a dict of names")
        if not (path := Path(item)).is_dir():
            if path.exists() and not path.parent.name:
                raise UserError(f"who is {printable(str(path))}? Give --name, or its path with the person's folder")
            people.append((_name(Path(absolute(path)).parent.name or "?"), path))
        elif (source := _folders(path, levels)).named:
            people += [(_name(person), own) for person, own in source.people.items()]
            strays += source.strays
        else:
            people.append((_name(Path(absolute(path)).name), path))
    return people


def _folders(root: Path, levels: list[int]) -> Source:
    try:
        return read_folders(root, levels)
    except UserError as error:
        raise UserError(
            f"{error}{'. If all show one person, give --name' * ('--person-level' in str(error))}"
        ) from None


def _name(given: object) -> str:
    name = unicodedata.normalize("NFC", given).strip().strip("\0") if isinstance(given, str) else ""
    if not 0 < len(name) <= _LONGEST_NAME:
        raise UserError(f"{given!r:.60} is no name: give a string of 1 to {_LONGEST_NAME} characters")
    return name.encode(errors="backslashreplace").decode()


def _faces(
    people: list[tuple[str, Any]], alignment: Alignment | None, number: int | None, skipped: list[PictureError]
) -> Iterator[tuple[str, Face]]:
    """One face of each picture for a person, and all of them for nobody."""
    groups, owners = [(person, pictures_in(own)) for person, own in people], []

    def pictures() -> Iterator[Any]:
        for person, own in groups:
            for picture in own:
                owners.append(person)
                yield picture

    are_lists = all(isinstance(own, list) for _, own in groups)  # then the progress bar knows its end
    for index, found in enumerate(read_pictures(list(pictures()) if are_lists else pictures(), alignment)):
        if isinstance(found, PictureError):
            skipped.append(found)
        elif not owners[index]:
            yield from (("", face) for face in found)
        elif number is None:
            yield owners[index], max(found, key=lambda face: face.main)
        elif chosen := [face for face in found if face.number == number]:
            yield owners[index], chosen[0]
        else:
            skipped.append(PictureError(found[0].name, f"no face {number}", f"it shows {found[0].count}"))
