"""The small files of a run. Each is replaced whole, because object stores cannot append."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import filelock
import pydantic
import yaml

from ifr_jax.data.locations import in_bucket, locate
from ifr_jax.errors import Outage, UserError
from ifr_jax.runs.lease import Lease, taken

FORMAT = 2  # it only adds to format 1: config keys, checksums, and the state of further objectives
_MANIFEST, _CONFIG, _LOCK = "run.json", "config.yaml", ".lock"
_OURS = (_CONFIG, "checkpoints", "metrics.jsonl", "tensorboard", "filters.json", "projection.json")

Config = TypeVar("Config", bound=pydantic.BaseModel)


class Manifest(pydantic.BaseModel):
    """What a run was trained on. Its file makes a folder a run."""

    format: int = FORMAT
    data: str  # the prepared data's fingerprint
    faces: int
    people: list[str]  # by class
    template: list[tuple[float, float]]
    backbone: str | None = None  # the class of a backbone that the user passed in
    extra_losses: list[str] = []  # the names of those passed in

    def facts(self) -> dict[str, Any]:
        """What two jobs on one run must have in common, in words."""
        return {
            "the data": f"{self.faces} faces of {len(self.people)} people, fingerprint {self.data[:16]}",
            "the backbone passed in": self.backbone,
            "the list of extra losses": self.extra_losses,
        }


class Run:
    def __init__(self, path: str | os.PathLike) -> None:
        self.remote = in_bucket(path)
        self.path = locate(path) if self.remote else locate(path).resolve()  # epath's keeps links
        self.name = str(path)
        self._lease: Lease | None = None

    def exists(self) -> bool:
        return (self.path / _MANIFEST).exists()

    def manifest(self) -> Manifest:
        if not self.exists():
            raise UserError(f"{self.name} is not a run: it has no {_MANIFEST}. Give the --out of `ifr train`")
        content = self.read_json(_MANIFEST)
        if isinstance(content, dict) and content.get("format", FORMAT) not in range(1, FORMAT + 1):
            raise UserError(f"{self.name} has format {content['format']}, newer than {FORMAT}: upgrade ifr_jax")
        with self.reading(_MANIFEST):
            return Manifest.model_validate(content)

    def config(self, kind: type[Config], section: str | None = None) -> Config:
        """The resolved config, or one section of it."""
        with self.reading(_CONFIG):
            content = yaml.safe_load((self.path / _CONFIG).read_bytes())
            return kind.model_validate(content[section] if section else content)

    def describe(self, manifest: Manifest, config: pydantic.BaseModel) -> None:
        self.write(_MANIFEST, manifest.model_dump_json())
        self.write(_CONFIG, yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True))

    def read_json(self, name: str) -> Any:
        with self.reading(name):
            return json.loads((self.path / name).read_bytes())

    def write(self, name: str, text: str) -> None:
        """Readers see the old file or the new one, never a part."""
        with self.writing(name):
            if self.remote:  # an object appears only once it is whole
                (self.path / name).write_bytes(text.encode())
            else:
                draft = self.path / f".{name}.draft"
                draft.write_bytes(text.encode())
                draft.replace(self.path / name)

    @contextlib.contextmanager
    def writing(self, what: str) -> Iterator[None]:
        if self._lease:
            self._lease.confirm()
        failures = (Exception,) if self.remote else (OSError, ValueError)  # gcsfs has kinds of its own
        try:
            yield
        except failures as error:
            # tensorstore reports a full disk as a ValueError, with the cause after many paths.
            code = re.search(r"os_error_code='(\d+)'", str(error))
            passing = self.remote or isinstance(error, TimeoutError)  # orbax's, in waiting for a host
            raise (Outage if passing else UserError)(
                f"cannot write {what} in {self.name} ({os.strerror(int(code[1])) if code else str(error)[:300]}). "
                "Earlier checkpoints are intact: make room or mend the cause, then repeat the command"
            ) from error

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other jobs from writing to it."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.exists() and (found := [name for name in _OURS if (self.path / name).exists()]):
            raise UserError(f"{self.name} is not a run, but has a {found[0]}: choose another --out")
        with contextlib.ExitStack() as held:
            if self.remote:
                self._lease = held.enter_context(Lease(str(self.path)))
                held.callback(setattr, self, "_lease", None)
            else:
                try:
                    held.enter_context(filelock.FileLock(self.path / _LOCK, blocking=False))
                except filelock.Timeout:
                    raise taken(self.name) from None
            yield

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (ValueError, TypeError, KeyError, yaml.YAMLError) as error:
            raise UserError(f"{self.path / name} is damaged: restore it from a copy ({error})") from None
