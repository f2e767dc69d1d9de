"""What a prepared data set says about itself, beside tfds's own files."""

import json
from typing import Self

from etils import epath

from ifr_jax.errors import UserError
from ifr_jax.schema import Section

FORMAT = 1
MANIFEST = "faces.json"


class Manifest(Section):
    format: int = FORMAT
    fingerprint: str
    people: list[str]
    counts: list[int]  # faces are stored person by person, so these give every label
    template: list[tuple[float, float]]
    shards: dict[str, int]  # bytes, to notice a copy that was cut short
    named: bool = True  # if not, `people` are the pictures' own names

    def write(self, folder: epath.PathLike) -> None:
        # Named data stays as older versions read it.
        (epath.Path(folder) / MANIFEST).write_text(self.model_dump_json(exclude={"named"} if self.named else None))

    @classmethod
    def read(cls, folder: epath.PathLike) -> Self:
        path = epath.Path(folder) / MANIFEST
        if not path.exists():
            raise UserError(f"{folder} is not prepared data: make it with `ifr prepare SOURCE --out DATA`")
        try:
            fields = json.loads(path.read_text())
            if fields["format"] == FORMAT:
                return cls(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: copy or prepare the data again") from error
        raise UserError(f"{folder} has format {fields['format']}, and this version reads {FORMAT}: prepare again")
