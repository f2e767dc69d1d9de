"""Which reader a SOURCE asks for."""

from pathlib import Path

from ifr_jax.data.images import is_junk
from ifr_jax.data.manifest import MANIFEST
from ifr_jax.data.sources.celeba import holds_celeba, read_celeba
from ifr_jax.data.sources.folders import read_folders
from ifr_jax.data.sources.lfw import read_lfw
from ifr_jax.data.sources.lists import read_list
from ifr_jax.data.sources.recordio import read_recordio
from ifr_jax.data.sources.source import Layout, Source, TfdsFields
from ifr_jax.data.sources.tfds_sets import build_tfds, read_tfds
from ifr_jax.errors import UserError

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")


def asks_for_lfw(source: str | Path) -> bool:
    """A local path wins over a name, and a `Path` never starts a download."""
    return source == "lfw" and not Path(source).exists()


def open_source(source: str | Path, downloads: Path, layout: Layout, fields: TfdsFields) -> Source:
    path, levels = Path(source), layout.person_levels
    if layout.person_column is not None and not path.is_file():
        raise UserError(f"--person-column is for a list, which {source} is not: leave it out")
    if levels or not layout.named:
        if not path.is_dir() or (levels and (not layout.named or min(levels) < 1)):
            raise UserError("give either --no-names or a --person-level from 1 up, and only with a folder as SOURCE")
        return read_folders(path, levels, layout.named)
    if path.is_dir():
        return _open_folder(path, fields)
    if path.exists():
        if path.suffix.lower() in _ARCHIVES:
            raise UserError(f"{path} is an archive: unpack it, and give the folder")
        if path.suffix in (".rec", ".idx"):
            return read_recordio(path.with_suffix(".rec"))
        return read_list(path, layout.images, layout.person_column)
    if asks_for_lfw(source):
        return read_lfw(downloads / "lfw-download")
    if isinstance(source, str) and (source == "celeb_a" or source.startswith("tfds:")):
        return read_tfds(build_tfds(source.removeprefix("tfds:"), fields), fields)
    raise UserError(f"{source} does not exist: give a folder, a list, a .rec file, lfw, celeb_a or tfds:NAME")


def _open_folder(folder: Path, fields: TfdsFields) -> Source:
    if (folder / MANIFEST).exists():
        raise UserError(f"{folder} is prepared already: give it to `ifr train` as --data")
    if (folder / "dataset_info.json").exists():
        return read_tfds(folder, fields)
    if holds_celeba(folder):
        return read_celeba(folder)
    records = [path for path in sorted(folder.glob("*.rec")) if not is_junk(path.name)]
    if folder / "train.rec" in records:
        return read_recordio(folder / "train.rec")
    if len(records) > 1:
        raise UserError(f"{folder} has several .rec files: give one of them, such as {records[0]}")
    return read_recordio(records[0]) if records else read_folders(folder)
