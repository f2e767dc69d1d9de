from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ifr_jax.cli.alignment import CropsOption, DetectOption, DetectorOption, LandmarksOption
from ifr_jax.cli.output import JsonFlag, show

_SOURCES = "A folder of person folders or of pictures, a list, RecordIO, a tfds folder, lfw, celeb_a or tfds:NAME."
_LEVEL = "Which folder below SOURCE is the person: 1 for PERSON/VIDEO/x.jpg, 2 for GROUP/PERSON/x.jpg. Repeatable."
_SKIPPED = "The share of pictures that may be faulty.  [default: 0.05, or a few in a small set]"


def prepare(
    source: Annotated[str, Argument(metavar="SOURCE", help=_SOURCES)],
    out: Annotated[str, Option(metavar="DATA", help="The folder to make.")],
    landmarks: LandmarksOption = None,
    crops: CropsOption = False,
    detect: DetectOption = False,
    detector: DetectorOption = None,
    people: Annotated[Path | None, Option(metavar="FILE", help="Keep only the people in this list.")] = None,
    min_faces: Annotated[int, Option(min=1, metavar="N", help="Leave out people with fewer faces.")] = 1,
    max_skipped: Annotated[float | None, Option(min=0, max=1, metavar="SHARE", help=_SKIPPED)] = None,
    images: Annotated[Path | None, Option(metavar="DIR", help="Where a list's paths start.")] = None,
    person_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The person's heading or number in a list.")
    ] = None,
    person_level: Annotated[list[int] | None, Option(min=1, metavar="N", help=_LEVEL)] = None,
    no_names: Annotated[bool, Option("--no-names", help="The folders in SOURCE are not people.")] = False,
    split: Annotated[str, Option(metavar="NAME", help="tfds: the split.")] = "train",
    image_feature: Annotated[str, Option(metavar="NAME", help="tfds: the picture.")] = "image",
    identity_feature: Annotated[str | None, Option(metavar="NAME", help="tfds: the person.")] = None,
    landmark_feature: Annotated[str | None, Option(metavar="NAMES", help="tfds: the landmarks.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Align faces and store them for training."""
    from ifr_jax.data.faces import Alignment
    from ifr_jax.data.prepare import prepare
    from ifr_jax.data.sources.source import TfdsFields

    summary = prepare(
        source,
        out,
        alignment=Alignment(landmarks, crops, detect, detector),
        people=people,
        min_faces=min_faces,
        images=images,
        person_column=person_column,
        person_level=person_level or (),
        named=not no_names,
        fields=TfdsFields(split, image_feature, identity_feature, landmark_feature),
        max_skipped=max_skipped,
    )
    show(asdict(summary), str(summary), as_json)
