from typing import Any

import typer

from ifr_jax.cli.output import JsonFlag, show

_COLUMNS = "{:<11}{:<10}{:>11}{:>9}{:>12}{:>12}  {}"


def check(as_json: JsonFlag = False) -> None:
    """Check new hardware against the CPU, without data. The report can be pasted into a bug report."""
    import jax

    if (chosen := jax.config.values["jax_platforms"]) and "cpu" not in chosen.split(","):
        jax.config.update("jax_platforms", f"{chosen},cpu")  # the first stays the default
    from ifr_jax.bench.hardware import check_hardware

    figures = check_hardware()
    show(figures, report(figures), as_json)
    if not figures["passed"]:
        raise typer.Exit(1)


def report(figures: dict[str, Any]) -> str:
    memory = f", with {figures['memory_bytes'] / 1e9:.1f} GB each" if figures["memory_bytes"] else ""
    lines = [
        f"devices    {figures['devices']}{memory}",
        f"runtime    {figures['runtime']}",
        f"system     {figures['system']}",
        f"packages   {', '.join(f'{name} {version}' for name, version in figures['packages'].items())}",
        *(f"variable   {name}={value}" for name, value in figures["variables"].items()),
        "",
        _COLUMNS.format("work", "dtype", "difference", "allowed", "first call", "then", "").rstrip(),
        *map(_line, figures["rows"]),
        "",
        "All agree with float32 on the CPU."
        if figures["passed"]
        else "FAILED: please report this, with all the above.",
    ]
    if figures["platform"] == "cpu":
        lines.append("JAX uses no accelerator here. For one, install the cuda, cuda12 or tpu extra.")
    return "\n".join(lines)


def _line(row: dict[str, Any]) -> str:
    if row["error"]:
        return f"{row['work']:<11}{row['dtype']:<10}FAILED: {row['error']}"
    differences = f"{row['difference']:.1e}", f"{row['allowed']:.0e}"
    times = f"{row['first_seconds']:.1f} s", f"{1000 * row['seconds']:.2f} ms"
    return _COLUMNS.format(row["work"], row["dtype"], *differences, *times, "ok" if row["passed"] else "FAILED")
