"""The commands that take a trained run to picture files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ifr_jax.cli.alignment import CropsOption, DetectOption, DetectorOption, LandmarksOption
from ifr_jax.cli.options import PartOption, RunArgument, load_model
from ifr_jax.cli.output import JsonFlag, show
from ifr_jax.files import check_output


def embed(
    run: RunArgument,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Pictures, or folders of them.")],
    out: Annotated[Path, Option(metavar="FILE.npz", help="Gets the arrays `paths` and `embeddings`.")],
    part: PartOption = None,
    mirror: Annotated[bool, Option(help="Add each face's mirror image.")] = True,
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn pictures into unit vectors."""
    check_output(out, [".npz"])
    from ifr_jax.data.faces import Alignment
    from ifr_jax.gallery import embed_files

    gallery = embed_files(load_model(run, part), paths, Alignment(landmarks, crops, detect, detector), mirror)
    gallery.save(out)
    faces, size = gallery.embeddings.shape
    show({"faces": faces, "size": size, "out": str(out)}, f"{out}: {faces} embeddings of {size}", as_json)


def search(
    run: RunArgument,
    query: Annotated[Path, Argument(metavar="QUERY", help="A picture.")],
    gallery: Annotated[Path, Argument(metavar="GALLERY", help="A folder, or a file from `ifr embed`.")],
    part: PartOption = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many to list.")] = 10,
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the nearest faces, by the whole face or by parts."""
    from ifr_jax.data.faces import Alignment
    from ifr_jax.gallery import search

    found = search(load_model(run, part), query, gallery, Alignment(landmarks, crops, detect, detector), top)
    lines = [f"{score:+.3f}  {path if path.isprintable() else repr(path)}" for path, score in found]
    show({"matches": [{"path": path, "score": score} for path, score in found]}, "\n".join(lines), as_json)
