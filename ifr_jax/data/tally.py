"""How pictures became faces, counted and put into words, for `prepare` and `eval`."""

from collections.abc import Mapping

from ifr_jax.data.faces import Face

FALLBACK, SEVERAL = "fallback", "several"
WAYS = {
    "aligned": "aligned already",
    "landmarks": "by landmarks",
    "detector": "by the detector",
    SEVERAL: "by the detector, as the main one of several faces",
    "box": "by box",
    "crop": "taken as crops",
    FALLBACK: "taken as crops for want of landmarks",
}


def way_of(face: Face) -> str:
    return SEVERAL if face.count > 1 else face.aligned_by


def describe_ways(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{counts[way]:,} {words}" for way, words in WAYS.items() if way in counts)


def printable(text: str) -> str:
    """One line in which a file's name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
