"""What a benchmark compares with what: pairs of faces, or templates one to one and one to many."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ifr_jax.errors import UserError
from ifr_jax.evaluation.features import Embedder
from ifr_jax.evaluation.metrics import mate_ranks
from ifr_jax.evaluation.people import People
from ifr_jax.evaluation.results import Population, Result, identification, over_splits, verification
from ifr_jax.evaluation.scoring import Compare, Scoring, Templates, compare_templates, cosines, score_pairs
from ifr_jax.evaluation.sources import FaceSource

_BELOW_ANY_COSINE = -2


class Pairs(NamedTuple):
    """Pairs of faces or of templates, by their index."""

    first: np.ndarray
    second: np.ndarray
    same: np.ndarray
    folds: np.ndarray | None = None  # where the benchmark fixes them

    def among(self, present: np.ndarray) -> "Pairs":
        kept = present[self.first] & present[self.second]
        return Pairs(*(None if column is None else column[kept] for column in self))  # type: ignore[arg-type]

    def check(self, name: object) -> None:
        if self.same.all() or not self.same.any():
            raise UserError(
                f"{name} gives {self.same.sum()} matching and {(~self.same).sum()} mismatching pairs. "
                "Verification needs both kinds: use the whole list."
            )

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        return self.first, self.second

    def score(self, compare: Compare, people: Population | None = None) -> Result:
        """A pair in which a picture has no face scores NaN, and is rejected at every threshold."""
        scores = score_pairs(compare, self.first, self.second)
        scores[np.isnan(scores)] = _BELOW_ANY_COSINE
        return verification(scores, *self, people)


class Search(NamedTuple):
    """Probe and gallery templates by their index, and the person of each."""

    probes: np.ndarray
    probe_people: np.ndarray
    gallery: np.ndarray
    gallery_people: np.ndarray
    emptied: np.ndarray | None = None  # gallery templates without faces, whose probes count as misses

    def among(self, present: np.ndarray) -> "Search":
        kept = present[self.probes] & np.isin(self.probe_people, self.gallery_people)
        return Search(self.probes[kept], self.probe_people[kept], *self[2:4], ~present[self.gallery])

    def without_emptied(self) -> "Search":
        """The search without its emptied gallery templates, and without the probes that only they matched."""
        gallery, people = self.gallery[self._enrolled()], self.gallery_people[self._enrolled()]
        kept = np.isin(self.probe_people, people)
        return Search(self.probes[kept], self.probe_people[kept], gallery, people)

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        return self.probes[np.isin(self.probe_people, self.gallery_people)], self.gallery

    def check(self, name: object) -> None:
        if not np.isin(self.probe_people, self.gallery_people[self._enrolled()]).any():
            raise UserError(f"{name} gives no probe whose person is in the gallery: use the whole lists.")

    def score(self, compare: Compare, people: Population | None = None) -> Result:
        scores = np.full((len(self.probes), len(self.gallery)), _BELOW_ANY_COSINE, np.float32)
        scores[:, self._enrolled()] = compare(self.probes, self.gallery[self._enrolled()])
        ranks = mate_ranks(scores, self.probe_people, self.gallery_people)
        lost = (ranks > 0) & ~np.isin(self.probe_people, self.gallery_people[self._enrolled()])
        return identification(np.where(lost, len(self.gallery) + 1, ranks), self.probes, len(self.gallery), people)

    def _enrolled(self) -> np.ndarray | slice:
        return slice(None) if self.emptied is None else ~self.emptied


class Split(NamedTuple):
    name: str
    templates: Templates
    tasks: Sequence[Pairs | Search]
    people: People

    def only(self, entries: np.ndarray, drop_emptied: bool = False) -> "Split":
        """The split with only these entries of its templates, and without the pairs and probes left empty."""
        templates = self.templates.only(entries)
        tasks = [task.among(templates.face_counts() > 0) for task in self.tasks]
        if drop_emptied:
            tasks = [task.without_emptied() if isinstance(task, Search) else task for task in tasks]
        return Split(self.name, templates, tasks, self.people)


@dataclass(frozen=True)
class PairBenchmark:
    """An occluder covers the second face of each pair, or both."""

    name: str
    faces: FaceSource
    pairs: Pairs
    who: People
    reading: str  # what was read, in words

    def __post_init__(self) -> None:
        self.pairs.check(self.name)

    def run(self, embedder: Embedder, *, cover_both: bool = False, resample: bool = False) -> Result:
        if embedder.occluder is None or cover_both:
            first = second = embedder.features(np.arange(len(self.faces)), True)
        else:
            first, second = embedder.features(self.pairs.first), embedder.features(self.pairs.second, True)
        faceless = np.isnan(first[:, 0]) | np.isnan(second[:, 0])
        rejected = faceless[self.pairs.first] | faceless[self.pairs.second]
        if rejected.all():
            raise UserError(f"No pair of {self.name} has a face in both pictures. If they are crops, give --crops.")
        people = Population(self.who.of, self.who.of.max() + 1) if resample else None
        result = self.pairs.score(cosines(first, second), people)
        return replace(result, figures=result.figures | {"pairs_without_face": int(rejected.sum())})


@dataclass(frozen=True)
class TemplateBenchmark:
    """An occluder covers every face, as in the paper."""

    name: str
    faces: FaceSource
    splits: Sequence[Split]
    scoring: Scoring
    natural_occlusion: bool
    reading: str

    @property
    def who(self) -> People:
        """The people of the templates that are scored."""
        people = [
            split.people.of[np.flatnonzero(np.bincount(side))]
            for split in self.splits
            for task in split.tasks
            for side in task.members()
        ]
        return People(np.concatenate(people), self.splits[0].people.known)

    def __post_init__(self) -> None:
        for split in self.splits:
            for task in split.tasks:
                task.check(split.name + (", with only its occluded faces," if self.natural_occlusion else ""))

    def run(self, embedder: Embedder, *, cover_both: bool = False, resample: bool = False) -> Result:
        population = 1 + max(split.people.of.max() for split in self.splits)
        features = embedder.features(np.concatenate([split.templates.face for split in self.splits]), True)
        results: dict[str, list[Result]] = {"1:1": [], "1:N": []}
        for split in self.splits:
            compare = compare_templates(features, split.templates, self.scoring)
            people = Population(split.people.of, population) if resample else None
            for task in split.tasks:
                results["1:1" if isinstance(task, Pairs) else "1:N"].append(task.score(compare, people))
        verified, identified = map(over_splits, results.values())
        splits = {kind: len(found) for kind, found in results.items()}
        subset = "natural occlusion" if self.natural_occlusion else None
        setting = {"subset": subset, "scoring": self.scoring, "splits": splits}
        figures = setting | verified.figures | identified.figures
        return Result(figures, verified.roc, identified.cmc, verified.resampled | identified.resampled)


Benchmark = PairBenchmark | TemplateBenchmark
