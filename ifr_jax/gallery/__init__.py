"""Galleries: the stored embeddings of pictures or people, and the search among them. NumPy only."""

from ifr_jax.gallery.embedding import embed_files
from ifr_jax.gallery.enrolment import enroll, remove
from ifr_jax.gallery.searching import identify, search
from ifr_jax.gallery.stored import Gallery

__all__ = ["Gallery", "embed_files", "enroll", "identify", "remove", "search"]
