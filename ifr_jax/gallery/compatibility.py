"""Whether a model's embeddings can be compared with a gallery's, and if not, the one reason."""

import copy
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from ifr_jax.data.tally import printable
from ifr_jax.errors import UserError
from ifr_jax.gallery.migration import source_of, with_old_fingerprint
from ifr_jax.gallery.stored import Gallery, Maker
from ifr_jax.geometry.parts import PARTS
from ifr_jax.recognizer import Recognizer


def check_model(model: object) -> None:
    if not isinstance(model, Recognizer):
        raise UserError(f"the model is a {type(model).__name__}: give what `ifr_jax.load` returns")


def maker_of(model: Recognizer) -> Maker:
    return Maker(
        name=printable(model.name),
        input=model.input,
        encoder=model.encoder.fingerprint,
        sources=tuple(model.sources),
        filter_parts=tuple(model.encoder.filter_parts or ()),
    )


def fitted(gallery: Gallery, model: Recognizer, label: str) -> Gallery:
    """The gallery under today's fingerprint, which is the model's or a source's. Any other is refused."""
    gallery = _migrated(gallery, model)
    if gallery.model != model.fingerprint and gallery.model not in model.sources:
        raise UserError(f"{label} {_cause(gallery, model)}")
    size = model.encoder.size if model.projection is None else model.projection.shape[1]
    if (width := gallery.embeddings.shape[1]) != size:
        raise UserError(f"{label} is damaged (its embeddings have {width} numbers, its model's {size}): embed it again")
    same_split = gallery.model == model.fingerprint and gallery.maker.filter_parts == maker_of(model).filter_parts
    return gallery if same_split else dataclasses.replace(gallery, parts=None)


def searchable(gallery: Gallery, model: Recognizer, label: str) -> Gallery:
    """As `fitted`. For a model on some parts, a gallery of whole faces gives the embeddings of those parts."""
    whole = model.using_parts(PARTS)
    if model.used.all() or gallery.model != whole.fingerprint or gallery.parts is None:
        return fitted(gallery, model, label)
    if (parts := fitted(gallery, whole, label).parts) is None:
        return fitted(gallery, model, label)
    total = np.zeros_like(gallery.embeddings)
    for index in np.flatnonzero(model.used).tolist():
        if (part := parts[index]).shape != total.shape:
            raise UserError(f"{label} is damaged (a part is {part.shape}, not {total.shape}): embed it again")
        total += part
    total /= np.sqrt(np.einsum("nk,nk->n", total, total).clip(np.finfo(np.float32).tiny))[:, None]  # `unit`, in place
    return dataclasses.replace(gallery, embeddings=total, model=model.fingerprint, parts=None)


def _migrated(gallery: Gallery, model: Recognizer) -> Gallery:
    if gallery.maker.encoder or gallery.model == model.fingerprint or gallery.model in model.sources:
        return gallery
    maker = with_old_fingerprint(gallery.model, itertools.chain([model], _variants(model)))
    if maker is None and (source := source_of(model.using_parts(PARTS))):
        maker = with_old_fingerprint(gallery.model, _variants(source))
    return gallery if maker is None else dataclasses.replace(gallery, model=maker.fingerprint, maker=maker_of(maker))


def _variants(model: Recognizer) -> Iterator[Recognizer]:
    """The model on the whole face, then on each choice of parts; with its run's projection and without."""
    projections = [None] if model.encoder.projection is None else [model.encoder.projection, None]
    _, *some, whole = itertools.product((False, True), repeat=len(PARTS))
    for used, projection in itertools.product([whole, *some], projections):
        variant = copy.copy(model)
        variant.used, variant.projection = np.array(used), projection
        yield variant


def _cause(gallery: Gallery, model: Recognizer) -> str:
    maker, name = gallery.maker, printable(gallery.maker.name)
    own = next((variant for variant in _variants(model) if variant.fingerprint == gallery.model), None)
    if own and (own.used != model.used).any():
        if not own.used.all():
            parts = ", ".join(np.array(PARTS)[own.used])
            return f'holds only some parts of each face: give --part "{parts}", or embed it again without --part'
        if not model.encoder.splits:
            return f"holds whole faces, which {model.name} cannot split: embed it again with the same --part"
        if (own.projection is None) == (model.projection is None):
            if gallery.parts and maker.filter_parts == maker_of(model).filter_parts:
                return "takes whole faces, and --part chooses among them in a search: leave it out here"
            return "does not hold this model's parts of each face: embed it again, or leave out --part"
    if own:
        made = "without the run's projection" if own.projection is None else "with the run's projection"
        return f"was made {made}: embed it again"
    if maker.encoder == model.encoder.fingerprint:
        if maker.filter_parts != maker_of(model).filter_parts:
            return "was made when the run's filters lay on other parts: embed it again"
        return "was made with a projection that the run no longer has: embed it again"
    if gallery.model in model.encoder.sources and not model.used.all():
        return "was made by this model's source, and has whole faces only: embed it again, or leave out --part"
    if model.fingerprint in maker.sources:
        return f"was made by {name}, which comes from this model: use that, or embed it again"
    if maker.input and model.input and maker.input != model.input and maker.name == model.name:
        return f"was made with {name} fed {printable(maker.input)}: feed it the same, or embed it again"
    if not maker.encoder and model.sources and source_of(model) is None:
        return "is of format 1, which a conversion knows only while its source is at train.init_from: embed it again"
    return f"comes from other weights{f', those of {name} at the time' * bool(name)}: use those, or embed it again"
