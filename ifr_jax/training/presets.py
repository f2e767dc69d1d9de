"""Reads a config from a preset or a YAML file, with `key=value` overrides."""

import difflib
import re
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, ClassVar, get_args

import pydantic
import yaml
from flax.traverse_util import flatten_dict, unflatten_dict

from ifr_jax.errors import UserError
from ifr_jax.training.config import RunConfig

_MAX_BYTES = 100_000
_MAX_EXTENDS = 16


def preset_names() -> list[str]:
    files = resources.files("ifr_jax.configs").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def load_config(source: str | Path, overrides: Sequence[str] = ()) -> RunConfig:
    """`source` is a preset's name or a YAML file, which may build on another with `extends: NAME`."""
    values = _read(str(source), Path(), _MAX_EXTENDS)
    if values.get("projection.kind") is None:  # only an override removes a run's projection, never a file's default
        values.pop("projection.kind", None)
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise UserError(f"{override!r} is not an override: write key=value, such as train.steps=100")
        values = _merge(values, _flatten({key.strip(): _parse(value, key)}, key))
    return validated(unflatten_dict(values, sep="."))


def validated(values: dict[str, Any]) -> RunConfig:
    try:
        return RunConfig.model_validate(values)
    except pydantic.ValidationError as error:
        raise UserError("; ".join(map(_explain, error.errors()))) from None


def _read(name: str, beside: Path, depth: int) -> dict[str, Any]:
    if name in preset_names():
        content = resources.files("ifr_jax.configs").joinpath(f"{name}.yaml").read_bytes()
    elif (path := beside / name).is_file():
        if path.stat().st_size > _MAX_BYTES:
            raise UserError(f"{path} is over {_MAX_BYTES:,} bytes, so it is not a config")
        content, beside = path.read_bytes(), path.parent
    else:
        raise UserError(f"{name} is neither a file nor a preset. The presets are {', '.join(preset_names())}")
    tree = _parse(content, name)
    if not isinstance(tree, dict):
        raise UserError(f"{name} is not a config: it must hold `key: value` lines")
    parent = tree.pop("extends", None)
    if parent and not depth:
        raise UserError(f"{name}: `extends` goes round in a circle")
    return _merge(_read(str(parent), beside, depth - 1) if parent else {}, _flatten(tree, name))


def _merge(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """An optional section is either null or has keys, whichever was said last."""
    values = dict(earlier)
    for key, value in later.items():
        values = {old: x for old, x in values.items() if not (old.startswith(f"{key}.") or key.startswith(f"{old}."))}
        values[key] = value
    return values


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would silently take the last, and aliases, which can grow without end."""

    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]

    def fetch_alias(self) -> None:
        raise yaml.MarkedYAMLError(problem="aliases are not read; use `extends`", problem_mark=self.get_mark())

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML's other guesses make 0100 into 64, `yes` into a number and a folder's name into a date. Those stay text, which
# each key reads as its own type.
for _kind, _pattern in {
    "null": "~|null|Null|NULL|",
    "int": "[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*([eE][-+]?[0-9]+)?|\.inf|\.nan)",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"(?:{_pattern})$"), None)


def _parse(content: str | bytes, name: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except RecursionError:
        raise UserError(f"{name} is nested too deeply to be a config: check its brackets and indents") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the last three from tags like !!int
        raise UserError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None


def _flatten(tree: dict, name: str) -> dict[str, Any]:
    """`tree` under dotted keys, all of them known."""
    known = dict.fromkeys(_keys(RunConfig))
    flat = flatten_dict(tree, is_leaf=lambda path, _: len(path) > 3)
    values = {".".join(map(str, path)): value for path, value in flat.items()}
    for key in values.keys() - known.keys():
        if values[key] is None and any(other.startswith(f"{key}.") for other in known):
            del values[key]  # a section with nothing under it
            continue
        near = [other for other in reversed(known) if key in other.split(".")]  # `train` first
        near = near or difflib.get_close_matches(key.lower(), known)
        hint = f"Did you mean {' or '.join(near[:3])}?" if near else "docs/training.md lists the keys."
        raise UserError(f"unknown config key {key}{'' if key == name else f' in {name}'}. {hint}")
    return values


def _keys(section: type[pydantic.BaseModel]) -> Iterator[str]:
    """The dotted keys, with those of sections that are null by default."""
    for name, field in section.model_fields.items():
        optional = type(None) in get_args(field.annotation)
        kinds = get_args(field.annotation) if optional else [field.annotation]
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)]
        if optional or not inner:
            yield name
        yield from (f"{name}.{key}" for kind in inner for key in _keys(kind))


def _explain(error: Any) -> str:
    message = error["msg"].removeprefix("Value error, ")
    key = ".".join(map(str, error["loc"]))
    return f"{key} is {error['input']!r:.200}: {message[0].lower()}{message[1:]}" if key else message
