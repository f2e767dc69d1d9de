"""Identity losses: classifiers on one softmax, whose classes may be spread over devices."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from jax import lax
from pydantic import Field, model_validator

from ifr_jax.kernels.precision import inverse_length, products_in, unit, widen
from ifr_jax.losses import margins
from ifr_jax.schema import Section

Kind = Literal[
    "softmax", "l2softmax", "normface", "coco", "vmf", "lsoftmax", "sphereface", "cosface", "arcface", "adaface"
]

_USUAL_MARGINS = {"arcface": 0.5, "adaface": 0.4}
_FIRST_BLEND = 1000.0  # the lambda that L-softmax and SphereFace anneal from
_SOFTMAX_DROPOUT = 0.4
_FORMER_DEFAULTS = {"dropout": _SOFTMAX_DROPOUT, "pooled_lengths": True}  # in runs of formats 1 and 2


class ClassifierConfig(Section):
    kind: Kind = "softmax"
    scale: float = Field(default=64.0, gt=0)  # the length that embeddings are given, if `angular`
    margin: float = Field(default=0.35, ge=0)
    multiple: int = Field(default=4, ge=1, le=8)  # of the angle, in L-softmax and SphereFace
    anneal_rate: float = Field(default=0.12, ge=0)  # their lambda is 1000 / (1 + rate * step) ...
    anneal_floor: float = Field(default=5.0, ge=0)  # ... down to this
    dropout: float = Field(default=_SOFTMAX_DROPOUT, ge=0, lt=1)  # by default 0 for any other kind
    pooled_lengths: bool = False  # AdaFace measures what the classifier gets: after dropout and FAD's mask
    sample_rate: float = Field(default=1.0, gt=0, le=1)  # Partial FC: the share of the classes that a step uses

    @model_validator(mode="before")
    @classmethod
    def _default_margin(cls, given: Any) -> Any:
        usual = isinstance(given, dict) and _USUAL_MARGINS.get(str(given.get("kind")))
        return {"margin": usual} | given if usual else given

    @model_validator(mode="after")
    def _default_dropout(self) -> Self:
        """Dropout turns the embedding: at a rate p, the cosine with its own class stays under sqrt(1 - p)."""
        if self.kind != "softmax" and "dropout" not in self.model_fields_set:
            object.__setattr__(self, "dropout", 0.0)  # and it still counts as not given
        return self

    def continuing(self, stored: "ClassifierConfig") -> Self:
        """This config, for a run that was begun as `stored`: a default that has changed since stays as it was."""
        kept = {key: value for key, value in _FORMER_DEFAULTS.items() if getattr(stored, key) == value}
        return self.model_copy(update={key: kept[key] for key in kept.keys() - self.model_fields_set})

    @property
    def angular(self) -> bool:
        """Whether only an embedding's direction counts."""
        return self.kind not in ("softmax", "lsoftmax", "sphereface")

    @property
    def unit_rows(self) -> bool:
        """Whether only a class's direction counts."""
        return self.kind not in ("softmax", "l2softmax", "lsoftmax")

    @property
    def has_bias(self) -> bool:
        return self.kind in ("softmax", "l2softmax")

    def row_size(self, filters: int) -> int:
        """The numbers that a class has."""
        return filters + self.has_bias


@products_in(jnp.float32)
def class_logits(
    config: ClassifierConfig,
    embeddings: jax.Array,
    rows: jax.Array,
    is_target: jax.Array,
    step: int | jax.Array = 0,
    lengths: jax.Array | None = None,
    judged: jax.Array | None = None,
) -> jax.Array:
    """Logits (N, C): `|f| |w| cos(theta)`, with either length fixed and a margin on the target as `config` says.

    Args:
        embeddings: (N, K).
        rows: (C, `config.row_size(K)`), one for each class.
        is_target: (N, C), marks each face's class.
        step: how far annealing has come.
        lengths: for AdaFace, the running `length_statistics`. By default this batch's.
        judged: for AdaFace, the `judged_embeddings` (N, K). By default `embeddings`.
    """
    features = config.scale * unit(embeddings) if config.angular else widen(embeddings)
    if config.has_bias:
        return features @ rows[:, :-1].T + rows[:, -1]
    inverse_rows = _repeat(inverse_length(rows).T, len(embeddings))  # cheaper than normalising the many rows
    cosines = unit(embeddings) @ rows.T * inverse_rows
    judged = embeddings if judged is None else judged
    target = _with_margin(config, jnp.where(is_target, cosines, 0).sum(1), judged, step, lengths)
    feature_lengths = config.scale if config.angular else 1 / inverse_length(features)
    return jnp.where(is_target, target[:, None], cosines) * feature_lengths / (1 if config.unit_rows else inverse_rows)


def _repeat(row: jax.Array, count: int) -> jax.Array:
    """On a CPU by a product, because XLA fuses the gradient of a broadcast into a kernel as slow as the logits."""
    return lax.platform_dependent(
        row, cpu=lambda row: jnp.ones((count, 1), row.dtype) @ row, default=lambda row: row.repeat(count, 0)
    )


def _with_margin(
    config: ClassifierConfig, cosine: jax.Array, embeddings: jax.Array, step: int | jax.Array, lengths: jax.Array | None
) -> jax.Array:
    match config.kind:
        case "lsoftmax" | "sphereface":
            blend = jnp.maximum(_FIRST_BLEND / (1 + config.anneal_rate * step), config.anneal_floor)
            return margins.multiplicative(cosine, config.multiple, blend)
        case "cosface":
            return margins.additive_cosine(cosine, config.margin)
        case "arcface":
            return margins.additive_angle(cosine, config.margin)
        case "adaface":
            mean, deviation = length_statistics(embeddings) if lengths is None else lengths
            return margins.adaptive(cosine, config.margin, (_lengths(embeddings) - mean) / (deviation + 1e-6))
    return cosine


def judged_embeddings(config: ClassifierConfig, branches: Sequence[jax.Array], classified: jax.Array) -> jax.Array:
    """Those whose lengths AdaFace takes for quality: each face's clean one, for its occluded twin too.

    Args:
        branches: the embeddings of the clean faces, then of any twins under FAD's mask, which shortens them.
        classified: the branches one after the other, after dropout, which lengthens them at random.
    """
    return classified if config.pooled_lengths else jnp.tile(branches[0], (len(branches), 1))


def length_statistics(embeddings: jax.Array) -> jax.Array:
    """The mean and the deviation (2,) of the embeddings' lengths, by which AdaFace judges a face's quality."""
    return jnp.stack([_lengths(embeddings).mean(), _lengths(embeddings).std()])


def _lengths(embeddings: jax.Array) -> jax.Array:
    return jnp.linalg.norm(lax.stop_gradient(widen(embeddings)), axis=1)


def cross_entropy(logits: jax.Array, is_target: jax.Array, axis_name: str | None = None) -> jax.Array:
    """Equations 3 and 5: the softmax loss (N,) of each face.

    Args:
        logits: (N, C). Under `axis_name`, each device has all the faces and its own classes.
        is_target: (N, C), true once for each face over all devices.

    >>> round(float(cross_entropy(jnp.zeros((1, 4)), jnp.arange(4)[None] == 2)[0]), 4)  # log 4
    1.3863
    """
    logits = widen(logits)
    peak = lax.stop_gradient(logits).max(1)
    if axis_name is not None:
        peak = lax.pmax(peak, axis_name)
    sums = jnp.stack([jnp.exp(logits - peak[:, None]).sum(1), jnp.where(is_target, logits, 0).sum(1)])
    total, target = sums if axis_name is None else lax.psum(sums, axis_name)
    return jnp.log(total) + (peak - target)
