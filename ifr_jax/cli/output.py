"""Figures go to standard output, as text or as one JSON object; progress goes to standard error."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of text.")]


def show(figures: Mapping[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(figures) if as_json else text)
