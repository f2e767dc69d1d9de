"""Writing matplotlib's figures."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ifr_jax.files import AnyPath, check_output, write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")


def check_figure(out: AnyPath | None, inputs: Iterable[AnyPath] = ()) -> None:
    """Refuses a wrong place before the work is done. An earlier figure is drawn over."""
    if out is not None:
        check_output(out, SUFFIXES, inputs=inputs)


def render(figure: "Figure", kind: str, dpi: int = 150) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=dpi)
    return picture.getvalue()


def save_figure(figure: "Figure", out: AnyPath, *, private: bool = False) -> None:
    write_file(out, render(figure, Path(out).suffix[1:].lower()), private=private)
