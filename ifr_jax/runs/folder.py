"""The small files of a run. Each is replaced whole, because object stores cannot append.

Every command that takes a model starts here, so what only buckets or writers need is imported where it is used.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pydantic

from ifr_jax.errors import Outage, UserError
from ifr_jax.files import check_writable, write_file
from ifr_jax.runs.damage import Damaged, shows_damage
from ifr_jax.runs.manifest import FORMAT, Manifest
from ifr_jax.runs.stored_config import dump_config, parse_config

if TYPE_CHECKING:
    from ifr_jax.runs.lease import Lease

_MANIFEST, _CONFIG, _LOCK = "run.json", "config.yaml", ".lock"
_OURS = (_CONFIG, "checkpoints", "metrics.jsonl", "tensorboard", "filters.json", "projection.json")
# Orbax finds its own files by a glob of the whole path, tensorstore takes a backslash for a slash and keeps
# `.__lock` for itself, and a bucket's path is also a URL.
_UNFIT_LOCALLY, _UNFIT_IN_BUCKETS = r"\[[^/]+\]|\*\*|\\|\.__lock(?=/|$)", r"[][*?#%\\]"

Config = TypeVar("Config", bound=pydantic.BaseModel)


class Run:
    def __init__(self, path: str | os.PathLike) -> None:
        self.name, self.remote = str(path), "://" in str(path)
        self.path: Any  # a Path, or etils' likeness of one
        if self.remote:
            from ifr_jax.data.locations import locate

            self.path = locate(path)
        else:
            self.path = Path(path).resolve()
        self._lease: Lease | None = None

    def exists(self) -> bool:
        return self.has(_MANIFEST)

    def has(self, name: str) -> bool:
        with self.reading(name):
            return (self.path / name).exists()

    def manifest(self) -> Manifest:
        manifest = self._stored_manifest()
        if manifest.format < 3 and manifest.data:  # it does not say whom the run that it started from had seen
            train = self._config_values(manifest)["train"]
            manifest.inherits_strangers = bool(train.get("init_from") or train.get("fork_from"))
        return manifest

    def config(self, kind: type[Config], section: str | None = None) -> Config:
        """The resolved config, or one section of it."""
        content = self._config_values(self._stored_manifest())
        with self.reading(_CONFIG):
            return kind.model_validate(content[section] if section else content)

    def describe(self, manifest: Manifest, config: pydantic.BaseModel) -> None:
        """Writes both, in today's format."""
        files = {
            _MANIFEST: manifest.model_copy(update={"format": FORMAT}).model_dump_json(),
            _CONFIG: dump_config(config, manifest),
        }
        # A new folder first becomes a run. An old run must not claim today's format for the config that it had.
        for name in reversed(files) if self.exists() else files:
            self.write(name, files[name])

    def _stored_manifest(self) -> Manifest:
        if not self.exists():
            raise UserError(f"{self.name} is not a run: it has no {_MANIFEST}. Give the --out of `ifr train`")
        content = self.read_json(_MANIFEST)
        if isinstance(content, dict) and content.get("format", FORMAT) not in range(1, FORMAT + 1):
            raise UserError(f"{self.name} has format {content['format']}, newer than {FORMAT}: upgrade ifr_jax")
        with self.reading(_MANIFEST):
            return Manifest.model_validate(content)

    def _config_values(self, manifest: Manifest) -> dict[str, Any]:
        with self.reading(_CONFIG):
            return parse_config((self.path / _CONFIG).read_bytes(), manifest)

    def read_json(self, name: str) -> Any:
        with self.reading(name):
            return json.loads((self.path / name).read_bytes())

    def write(self, name: str, text: str) -> None:
        """Readers see the old file or the new one, never a part."""
        with self.writing(name):
            if self.remote:  # an object appears only once it is whole
                (self.path / name).write_bytes(text.encode())
            else:
                write_file(self.path / name, text.encode())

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

    def check_path(self) -> None:
        """Refuses a path under which checkpoints would be written wrongly, or not found again."""
        if unfit := re.search(_UNFIT_IN_BUCKETS if self.remote else _UNFIT_LOCALLY, str(self.path)):
            raise UserError(
                f"checkpoints cannot be kept in {self.path}, because its path has {unfit[0]} in it: "
                "rename that folder, or choose another --out"
            )

    def check_output(self) -> None:
        """Refuses a folder that cannot hold this run. It leaves nothing behind."""
        self.check_path()
        if not self.remote:
            check_writable(self.path)
            check_writable(self.path / "checkpoints")
        if not self.exists() and (found := [name for name in _OURS if self.has(name)]):
            raise UserError(f"{self.name} is not a run, but has a {found[0]}: choose another --out")

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other jobs from writing to it."""
        import filelock

        from ifr_jax.runs.lease import Lease, taken

        self.check_output()
        self.path.mkdir(parents=True, exist_ok=True)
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
        except (UserError, MemoryError):
            raise
        except Exception as error:  # gcsfs has kinds of its own
            if shows_damage(error):
                raise Damaged(f"{self.path / name} is damaged: restore it from a copy ({error})") from None
            raise (Outage if self.remote or not isinstance(error, PermissionError) else UserError)(
                f"{self.path / name} cannot be read ({str(error)[:300]}): check the storage and your access"
            ) from error
