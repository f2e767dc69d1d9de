"""`run.json`: what a run was trained on. It makes a folder a run."""

from typing import Any, Self

import pydantic

# Each only adds to the one before. 2: config keys, checksums, and the state of further objectives.
# 3: the people who come with borrowed weights, checksums that depend on order, imported layers and conversions.
FORMAT = 3


class Manifest(pydantic.BaseModel):
    format: int = FORMAT
    data: str  # the prepared data's fingerprint; empty for an import
    faces: int
    people: list[str]  # by class
    template: list[tuple[float, float]]
    backbone: str | None = None  # the class of a backbone that the user passed in
    extra_losses: list[str] = []  # the names of those passed in
    named: bool = True  # whether the data says who is who
    inherited: list[str] = []  # other people, whom the weights saw in the runs that they came from
    inherits_strangers: bool = False  # those runs may also have seen people whose names are not known
    held_out: list[int] = []  # the classes that training was never shown
    sources: list[str] = []  # the fingerprints of the models that it was imported or converted from

    @property
    def shown(self) -> list[str]:
        left_out = set(self.held_out)
        return [name for index, name in enumerate(self.people) if index not in left_out]

    @property
    def known_people(self) -> list[str]:
        """The names of those whom the weights are known to have seen. There may be more: see `trained_on`."""
        own = [name for name in self.shown if self.named and any(map(str.isalpha, name))]  # a number is no name
        return own + self.inherited

    @property
    def trained_on(self) -> list[str] | None:
        """The names of everyone whom the weights have seen, or None where that cannot be known."""
        known = self.known_people
        all_named = self.named and len(known) == len(self.shown) + len(self.inherited)
        return known if self.data and all_named and not self.inherits_strangers else None

    def inheriting(self, source: "Manifest") -> Self:
        """This manifest, for weights that began as those of `source`."""
        inherited = sorted(set(source.known_people) - set(self.known_people))
        return self.model_copy(update={"inherited": inherited, "inherits_strangers": source.trained_on is None})

    def facts(self) -> dict[str, Any]:
        """What two jobs on one run must have in common, in words."""
        return {
            "the data": f"{self.faces} faces of {len(self.people)} people, fingerprint {self.data[:16]}",
            "the backbone passed in": self.backbone,
            "the list of extra losses": self.extra_losses,
        }
