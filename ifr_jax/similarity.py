"""The one score of two faces: the cosine of their features. NumPy only."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each row at length 1. A row of zeros stays, and so scores 0 with everything."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.finfo(np.float32).tiny)


def cosine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The scores (N, M) of features (N, K) and (M, K). A single vector (K,) leaves its axis out."""
    return unit(first) @ unit(second).T
