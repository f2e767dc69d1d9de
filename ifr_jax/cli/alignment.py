"""The options that say how pictures become aligned faces, for every command that reads pictures."""

from pathlib import Path
from typing import Annotated

import typer

LandmarksOption = Annotated[
    Path | None, typer.Option("--landmarks", metavar="FILE", help="Align by this list: a name, then 5 or 68 points.")
]
CropsOption = Annotated[
    bool, typer.Option("--crops", help="Pictures that nothing else aligns are face crops, whatever their size.")
]
DetectOption = Annotated[
    bool, typer.Option("--detect", help="Find faces with YuNet, which is downloaded on first use.")
]
DetectorOption = Annotated[
    Path | None, typer.Option("--detector", metavar="FILE", help="Find faces with this YuNet ONNX file.")
]
