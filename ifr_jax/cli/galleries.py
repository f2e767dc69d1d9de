"""The commands that make galleries, change them and search them."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ifr_jax.cli.alignment import CropsOption, DetectOption, DetectorOption, LandmarksOption
from ifr_jax.cli.options import Model, PartOption, RunArgument, load_model
from ifr_jax.cli.output import JsonFlag, show
from ifr_jax.errors import UserError
from ifr_jax.files import check_output

if TYPE_CHECKING:
    from ifr_jax.gallery import Gallery
    from ifr_jax.gallery.enrolment import Change
    from ifr_jax.gallery.searching import Answer, Candidate

_MODEL = "A run, a .onnx file, or hf://OWNER/REPO/FILE.onnx. Only adding needs one."
_PEOPLE = "A folder with a folder for each person, one person's folder, or pictures."
_SEARCHED = "Pictures or folders to look for; then a file from `ifr enroll` or `ifr embed`, or a folder."
_FAR = "The share of strangers who may match anyone in the gallery.  [default: 0.001]"


def embed(
    run: RunArgument,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Pictures, or folders of them.")],
    out: Annotated[Path, Option(metavar="FILE.npz", help="Gets the arrays `paths` and `embeddings`.")],
    force: Annotated[bool, Option("--force", help="Replace the file even if something in it is lost.")] = False,
    part: PartOption = None,
    by_part: Annotated[bool, Option(help="Also store what `search --part` needs, if the model can.")] = True,
    mirror: Annotated[bool, Option(help="Add each face's mirror image.")] = True,
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn every face in some pictures into a unit vector."""
    check_output(out, [".npz"], inputs=[*paths, run.path, *filter(None, [landmarks, detector])])
    from ifr_jax.data.faces import Alignment
    from ifr_jax.gallery.embedding import account, embed_files, pictures_in
    from ifr_jax.gallery.stamps import absolute
    from ifr_jax.gallery.stored import loss_of

    model, pictures = load_model(run, part), pictures_in(paths)
    check_output(out, loss=lambda old: loss_of(old, map(absolute, pictures)), force=force)
    gallery = embed_files(model, pictures, Alignment(landmarks, crops, detect, detector), mirror, by_part=by_part)
    gallery.save(out, force=force)
    (faces, size), made = gallery.embeddings.shape, account(gallery)
    lines = [f"{out}: {faces:,} embeddings of {size}{_faults(made)}"]
    if groups := made["from_groups"]:
        lines.append(f"{len(groups):,} of them are from pictures with several faces, each with its box.")
    _show({"faces": faces, "size": size, "out": str(out)} | made, lines, as_json)


def enroll(
    gallery: Annotated[Path, Option("--gallery", metavar="FILE", help="The gallery. It is made if need be.")],
    run: Annotated[Model | None, Argument(metavar="MODEL", parser=Model, help=_MODEL)] = None,
    paths: Annotated[list[Path] | None, Argument(metavar="PATH...", help=_PEOPLE)] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="All the pictures show this person.")] = None,
    replace: Annotated[bool, Option("--replace", help="These people lose their earlier faces.")] = False,
    face: Annotated[int | None, Option(min=1, metavar="N", help="Take face N from the left, not the main one.")] = None,
    person_level: Annotated[
        list[int] | None, Option(min=1, metavar="N", help="Which folder below PATH is the person.")
    ] = None,
    no_names: Annotated[bool, Option("--no-names", help="Add every face, without a name.")] = False,
    remove: Annotated[
        list[str] | None, Option(metavar="NAME", help="Remove this person, or this picture. Repeatable.")
    ] = None,
    remove_stale: Annotated[
        bool, Option("--remove-stale", help="Remove the entries whose files have changed or gone.")
    ] = False,
    listing: Annotated[bool, Option("--list", help="Show who is enrolled, and any stale entries.")] = False,
    part: PartOption = None,
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Add people to a gallery, or list or remove them. Enrol only people who have agreed."""
    removing = bool(remove or remove_stale)
    if bool(paths) + removing + listing != 1:
        raise UserError("give one of these: MODEL and the pictures to add, --remove NAME, --remove-stale or --list")
    from ifr_jax import gallery as galleries
    from ifr_jax.data.faces import Alignment

    if listing:
        figures, lines = _listing(known := galleries.Gallery.open(gallery))
    else:
        if run and paths:
            alignment = Alignment(landmarks, crops, detect, detector)
            naming: dict[str, Any] = {"name": name, "person_level": person_level or (), "named": not no_names}
            model = load_model(run, part)
            change = galleries.enroll(model, paths, gallery, alignment, replace=replace, face=face, **naming)
        else:
            change = galleries.remove(gallery, remove or (), stale=remove_stale)
        known, (figures, lines) = change.gallery, _changes(change)
    people, faces = known.people, len(known.paths)
    nameless = faces - sum(people.values())
    total = f"{gallery}: {len(people):,} {'person' if len(people) == 1 else 'people'}, {_faces(faces)}"
    total += f", {nameless:,} of them without a name" * bool(nameless)
    _show({"gallery": str(gallery), "people": people, "faces": faces} | figures, [*lines, total], as_json)


def search(
    run: RunArgument,
    paths: Annotated[list[Path], Argument(metavar="QUERY... GALLERY", help=_SEARCHED)],
    gallery: Annotated[Path | None, Option("--gallery", metavar="GALLERY", help="Instead of the last path.")] = None,
    far: Annotated[float | None, Option("--far", metavar="RATE", help=_FAR)] = None,
    part: PartOption = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many of the nearest to list.")] = 10,
    every_face: Annotated[bool, Option("--every-face", help="Not only the main face of each query.")] = False,
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say who each query is, or that nobody in the gallery matches."""
    *queries, searched = [*paths, gallery] if gallery else paths
    if not queries:
        raise UserError("give the pictures to look for, and then the gallery: ifr search MODEL QUERY... GALLERY")
    from ifr_jax.data.faces import Alignment
    from ifr_jax.decisions.verdict import DEFAULT_FAR
    from ifr_jax.gallery.searching import identify, stale_lines

    alignment, far = Alignment(landmarks, crops, detect, detector), DEFAULT_FAR if far is None else far
    found = identify(load_model(run, part), queries, searched, alignment, far=far, top=top, every_face=every_face)
    lines = [line for answer in found.answers for line in _answer_lines(answer)]
    if found.far:
        lines.append(f"The threshold lets 1 stranger in {1 / found.far:,.0f} match any of {_faces(found.entries)}.")
    figures = dataclasses.asdict(found)
    only = figures["answers"][0] if len(found.answers) == 1 else {}
    _show(only | figures, [*lines, *found.notes, *stale_lines(found.stale)], as_json)


def _show(figures: dict[str, Any], lines: list[str], as_json: bool) -> None:
    from ifr_jax.data.tally import printable

    show(figures, "\n".join(map(printable, lines)), as_json)


def _listing(gallery: "Gallery") -> tuple[dict[str, Any], list[str]]:
    from ifr_jax.gallery.searching import stale_lines

    stale = {str(gallery.paths[row]): state for row, state in gallery.stale().items()}
    entries = [gallery.describe(row) for row in range(len(gallery.paths))]
    return {"entries": entries, "stale": stale}, [*_counted(gallery.people), *stale_lines(stale)]


def _changes(change: "Change") -> tuple[dict[str, Any], list[str]]:
    from ifr_jax.gallery.embedding import account, listed

    _, added, removed = change
    made, lines = account(added), []
    if len(added.paths):
        lines += [f"Added {_faces(len(added.paths))}{_faults(made)}", *listed("People", _counted(added.people))]
    chosen = [f"{e['path']}: face {e['number']} of {e['count']}" for e in made["from_groups"] if e["person"]]
    lines += listed("One of several faces, counted from the left (--face N takes another)", chosen)
    if len(removed.paths):
        verb = "These took the place of" if len(added.paths) else "Removed"
        lines += [f"{verb} {_faces(len(removed.paths))}", *listed("People", _counted(removed.people))]
    return {"added": len(added.paths), "removed": len(removed.paths)} | made, lines


def _answer_lines(answer: "Answer") -> list[str]:
    face, said = answer.face or {}, answer.answer
    which = f" (face {face['number']} of {face['count']} from the left)" if face.get("count", 1) > 1 else ""
    which += " (taken as a crop: no face was found)" * (face.get("aligned_by") == "fallback")
    if best := answer.best:
        said = f"matches {best.person or best.path}, at {best.score:.3f} against a threshold of {best.threshold:.3f}"
    elif answer.cannot_tell:
        said += f": {answer.cannot_tell.removeprefix(f'{answer.query}: ')}"
    return [f"{answer.query}{which}: {said}", *map(_candidate_line, answer.matches)]


def _candidate_line(entry: "Candidate") -> str:
    remarks = ["match"] * bool(entry.match) + [f"file {entry.stale}"] * bool(entry.stale)
    remarks += [f"face {entry.number} of {entry.count}, box {entry.box}"] * ((entry.count or 1) > 1)
    remarks += ["a crop: no face was found"] * (entry.aligned_by == "fallback")
    cells = [f"{entry.score:+.3f}", entry.person, entry.path, f"({'; '.join(remarks)})" * bool(remarks)]
    return "  " + "  ".join(filter(None, cells))


def _counted(people: dict[str, int]) -> list[str]:
    return [f"{person}: {_faces(count)}" for person, count in people.items()]


def _faces(count: int) -> str:
    return f"{count:,} face{'s' * (count != 1)}"


def _faults(made: dict[str, list]) -> str:
    words = {"skipped": "skipped", "fallbacks": "taken as crops for want of a face"}
    return "".join(f"; {len(made[key]):,} {words[key]}" for key in words if made[key])
