"""What `prepare` did."""

from dataclasses import dataclass

from ifr_jax.data.tally import FALLBACK, SEVERAL, describe_ways, printable

CONTACT_SHEET, SKIPPED_LIST, DOUBTFUL_LIST = "contact_sheet.png", "skipped.txt", "doubtful.txt"
_UNNAMED = (
    "These faces have no names, so each is a class of its own. They serve `ifr convert`, but not training a "
    "classifier or calibrating: for those, arrange the pictures as SOURCE/PERSON/x.jpg."
)


@dataclass(frozen=True)
class Summary:
    out: str
    read: str  # what the source was taken to be
    named: bool
    faces: int
    people: int  # without names, as many as faces
    faces_per_person: dict[str, float]  # min, median, max
    with_landmarks: int
    aligned_by: dict[str, int]  # how many faces were aligned in each of `tally.WAYS`
    skipped: int  # faulty pictures
    reasons: dict[str, int]  # how many were skipped for each reason
    left_out: int  # pictures of people who were not asked for
    notes: list[str]

    def __str__(self) -> str:
        spread = "{min:g} to {max:g}, median {median:g}".format(**self.faces_per_person)
        whose = f"of {self.people:,} people" if self.named else "without names"
        lines = [
            f"Prepared {self.faces:,} faces {whose} in {self.out}",
            f"  read              {self.read}",
            *([f"  faces per person  {spread}"] if self.named else []),
            f"  with landmarks    {self.with_landmarks:,}",
            f"  alignment         {describe_ways(self.aligned_by)}",
        ]
        if doubtful := self.aligned_by.get(FALLBACK, 0) + self.aligned_by.get(SEVERAL, 0):
            lines.append(f"  doubtful          {doubtful:,}, listed in {self.out}/{DOUBTFUL_LIST}")
        if self.left_out:
            lines.append(f"  left out          {self.left_out:,}, by --people or --min-faces")
        listed = f", listed in {self.out}/{SKIPPED_LIST}" if self.skipped else ""
        lines.append(f"  skipped           {self.skipped:,}{listed}")
        lines += [f"    {count:,} {reason}" for reason, count in self.reasons.items()]
        lines.append(f"  contact sheet     {self.out}/{CONTACT_SHEET}")
        return "\n".join(map(printable, [*lines, *self.notes, *([] if self.named else [_UNNAMED])]))
