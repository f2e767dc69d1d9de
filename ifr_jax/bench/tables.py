"""Timings as a table and as a plot."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]

_LINE = "  {:17}{:>11}{:>21}{:>9}{:>9}  {}"


def table(rows: Sequence[Row]) -> str:
    lines = [
        f"On {rows[0]['device']}, jax {rows[0]['version']}",
        _LINE.format("", "median", "range", "compile", "memory", ""),
    ]
    for row in rows:
        lines.append(_title(row))
        for name, side in _sides(row):
            times = (f"{side['seconds'] * 1e3:.2f} ms", f"{side['fastest'] * 1e3:.2f} - {side['slowest'] * 1e3:.2f}")
            costs = f"{side['compile_seconds']:.1f} s", f"{side['peak_bytes'] / 1e9:.2f} GB"
            remark = _remark(row) if side is row else f"results differ by {side['difference']:.0e}"
            lines.append(_LINE.format(name, *times, *costs, remark))
    return "\n".join(lines)


def timing_figure(rows: Sequence[Row]) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.3 + 1.25 * len(rows)), layout="constrained")
    for axes, row in zip(figure.subplots(len(rows), squeeze=False)[:, 0], rows, strict=True):
        names, sides = zip(*_sides(row), strict=True)
        medians, least, most = ([side[key] * 1e3 for side in sides] for key in ("seconds", "fastest", "slowest"))
        axes.barh(names, medians, color=["C0", "0.7", "0.7"])
        axes.hlines(names, least, most, color="black")
        axes.set_title(_title(row) + (f": {row['ratio']:.1f}x" if "ratio" in row else ""), size=10, loc="left")
        axes.invert_yaxis()
    figure.supxlabel("milliseconds a call: median and range", size=10)
    return figure


def _sides(row: Row) -> Iterator[tuple[str, Row]]:
    yield "ifr_jax", row
    yield from ((f"PyTorch {mode}", side) for mode, side in row.get("pytorch", {}).items())


def _title(row: Row) -> str:
    if row["job"] == "input":
        return f"input, batch {row['batch']}, {row['workers']} workers"
    if row["job"] == "classifier":
        sizes = f"batch {row['batch']}, K {row['filters']}, {row['classes']:,} classes at rate {row['sample_rate']:g}"
        return f"classifier, {sizes}" + (", sparse peer" if row["sparse_peer"] else "")
    job = row["job"] + ("" if row["gradients"] else " forward")
    return f"{job}, batch {row['batch']}, K {row['filters']}, maps of {row['map_size']}, {row['dtype']}"


def _remark(row: Row) -> str:
    share = row["share_of_product_rate"]
    remarks = [
        f"{row['ratio']:.2f}x PyTorch" if "ratio" in row else row.get("note"),
        f"{row['faces_per_second']:,.0f} faces/s",
        f"{share:.0%} of the product rate" if share else None,
    ]
    return ", ".join(filter(None, remarks))
