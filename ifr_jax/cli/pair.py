"""The commands that compare two pictures, and the one that gives their scores a meaning."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ifr_jax.cli.alignment import CropsOption, DetectOption, DetectorOption, LandmarksOption
from ifr_jax.cli.options import DataOption, PartOption, RunArgument, load_model
from ifr_jax.cli.output import JsonFlag, show
from ifr_jax.figures import check_figure, save_figure

if TYPE_CHECKING:
    from ifr_jax.data.faces import Face
    from ifr_jax.decisions.verdict import Verdict
    from ifr_jax.recognizer import Recognizer

FirstArgument = Annotated[Path, Argument(metavar="A", help="A picture.")]
SecondArgument = Annotated[Path, Argument(metavar="B", help="Another.")]
PictureOption = Annotated[Path | None, Option("--out", metavar="FILE.png", help="Draw the evidence here.")]
FarOption = Annotated[float | None, Option("--far", metavar="RATE", help="The false-match rate.  [default: 0.001]")]

_CALIBRATED = """\
Calibrated on {faces:,} faces of {people:,} people.
Their {pairs:,} pairs of strangers support false-match rates down to {finest_far:.2g}.
At {far:.2g}, the threshold for faces in full view is {threshold:.3f}, and {tar:.1%} of their matching pairs pass."""


def verify(
    run: RunArgument,
    a: FirstArgument,
    b: SecondArgument,
    far: FarOption = None,
    out: PictureOption = None,
    part: PartOption = None,
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say whether two pictures show the same person."""
    check_figure(out, inputs=[a, b])
    from ifr_jax.data.faces import Alignment, read_faces
    from ifr_jax.data.images import NoFaceError
    from ifr_jax.decisions.verdict import DEFAULT_FAR, Verdict

    model, far, faces = load_model(run, part), DEFAULT_FAR if far is None else far, []
    try:
        faces = list(read_faces([a, b], Alignment(landmarks, crops, detect, detector)))
    except NoFaceError as error:
        verdict = Verdict(None, cannot_tell=str(error))
        if out:
            from ifr_jax.interpret.picture import refusal_figure

            save_figure(refusal_figure(verdict), out)
    else:
        verdict = model.verify(faces[0], faces[1], far)
        if out:
            model.explain(faces[0], faces[1], far=far).save(out)
    show(_figures(model, verdict, faces), "\n".join([f"{verdict}.", *_notes(model, verdict, faces)]), as_json)


def explain(
    run: RunArgument,
    a: FirstArgument,
    b: SecondArgument,
    out: PictureOption = None,
    part: PartOption = None,
    mirror: Annotated[bool, Option(help="Add each face's mirror image.")] = True,
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show why two faces match, or do not."""
    check_figure(out, inputs=[a, b])
    from ifr_jax.data.faces import Alignment, read_faces

    model, faces = load_model(run, part), list(read_faces([a, b], Alignment(landmarks, crops, detect, detector)))
    why = model.explain(faces[0], faces[1], mirror)
    assert why.verdict is not None
    if out:
        why.save(out)
    lines = []
    for name, value in why.by_part.items():
        hidden = " and ".join(side for side, parts in (("A", why.hidden_a), ("B", why.hidden_b)) if name in parts)
        lines.append(
            f"{name:12} {value:+.3f}"
            + ("  excluded" if name in why.excluded else f"  hidden in {hidden}" * bool(hidden))
        )
    method = "exact, from one pass" if why.method == "exact" else f"by perturbation, from {why.passes} passes a face"
    lines += [f"{'cosine':12} {why.score:+.3f}", f"The evidence is {method}.", f"{why.verdict}."]
    figures = {name: getattr(why, name) for name in ("by_part", "by_part_a", "by_part_b", "method", "passes")}
    figures |= {"by_filter": why.by_filter.tolist(), "visibility_a": why.visibility_a, "visibility_b": why.visibility_b}
    show(_figures(model, why.verdict, faces) | figures, "\n".join(lines + _notes(model, why.verdict, faces)), as_json)


def calibrate(
    run: RunArgument, data: DataOption, far: FarOption = None, part: PartOption = None, as_json: JsonFlag = False
) -> None:
    """Learn a model's thresholds, from named people whom it was not trained on."""
    model = load_model(run, part)
    from ifr_jax.calibrating import calibrate

    found = calibrate(model, data, far)
    excess = " and ".join(f"{times:.1f} times as often with a cover {kind}" for kind, times in found["excess"].items())
    lines = [_CALIBRATED.format(**found)]
    if found["by_visibility"]:
        lines.append("The threshold follows what can be seen of both faces.")
    else:
        lines.append(f"This is one threshold for all faces. Two covered strangers pass it {excess}.")
    if found["left_out"]:
        lines.append(f"{found['left_out']:,} people were left out, because the model was trained on them.")
    if not found["overlap_known"]:
        lines.append("Whether the model has seen any of these people elsewhere is unknown.")
    show(found, "\n".join([*lines, f"Stored in {found['file']}"]), as_json)


def _figures(model: "Recognizer", verdict: "Verdict", faces: list["Face"]) -> dict[str, Any]:
    fields = {field.name: getattr(verdict, field.name) for field in dataclasses.fields(verdict) if field.repr}
    read = [{key: getattr(face, key) for key in ("name", "aligned_by", "box", "number", "count")} for face in faces]
    excess = verdict.calibration.excess if verdict.calibration and not model.encoder.sees else None
    return fields | {"answer": verdict.answer, "excess_if_covered": excess, "faces": read, "input": model.input}


def _notes(model: "Recognizer", verdict: "Verdict", faces: list["Face"]) -> list[str]:
    notes = []
    for side, face, hidden in zip("AB", faces, (verdict.hidden_a, verdict.hidden_b), strict=False):
        if hidden:
            notes.append(f"Hidden in {side}: {', '.join(hidden)}.")
        if face.count > 1:
            notes.append(f"{side} shows {face.count} faces. This is the main one, number {face.number} from the left.")
        if face.aligned_by == "fallback":
            notes.append(f"No face was found in {side}, so it was taken as a crop.")
    if verdict.match and verdict.calibration and not model.encoder.sees:
        times = max(verdict.calibration.excess.values())
        notes.append(
            f"This model cannot see covers. If both faces are covered, strangers pass up to {times:.0f} times as often."
        )
    return notes
