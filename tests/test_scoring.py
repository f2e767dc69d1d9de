import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ifr_jax.evaluation import scoring
from ifr_jax.evaluation.protocols import Search
from ifr_jax.evaluation.scoring import Templates, compare_templates, score_pairs


def score_by_loops(features, templates, name, pair):
    entries = [np.flatnonzero(templates.template == index) for index in pair]
    a, b = (features[templates.face[side]] for side in entries)
    if name == "nearest":
        distances = cdist(a, b, "cosine")
        minima = [distances.min()] if 1 in distances.shape else [*distances.min(0), *distances.min(1)]
        return 1 - np.mean(minima)
    pooled = []
    for faces, side in zip((a, b), entries, strict=True):
        media, weighted = templates.media[side], faces * templates.confidence[side, None]
        by_media = sum(weighted[media == one].mean(0) for one in set(media))
        pooled.append(faces.mean(0) if name == "mean" else by_media)
    return 1 - cdist(pooled[:1], pooled[1:], "cosine").item()


@pytest.mark.parametrize("name", ["insightface", "mean", "nearest"])
@pytest.mark.parametrize("seed", range(3))
def test_template_scores_equal_the_definitions(name, seed, monkeypatch):
    monkeypatch.setattr(scoring, "_BLOCK", 7)
    monkeypatch.setattr(scoring, "_TILE", 3)
    random = np.random.default_rng(seed)
    features = random.normal(size=(40, 8)).astype(np.float32)
    columns = [random.integers(limit, size=60) for limit in (25, 40, 3)]
    templates = Templates(27, *columns, random.uniform(0.1, 1, 60))
    pairs = random.choice(templates.template, (80, 2))
    scores = score_pairs(compare_templates(features, templates, name), *pairs.T)
    expected = [score_by_loops(features, templates, name, pair) for pair in pairs]
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_a_zero_embedding_scores_zero():
    assert scoring.cosines(np.zeros((1, 4), np.float32), np.ones((1, 4), np.float32))([0], [0]) == 0


def test_an_emptied_probe_is_skipped_and_an_emptied_mate_is_a_miss():
    features = np.tile(np.eye(3), (2, 1))
    search = Search(np.arange(3), np.arange(3), np.arange(3, 6), np.arange(3))
    present = np.array([True, True, False, True, False, True])
    figures = search.among(present).score(scoring.cosines(features, features)).figures
    assert (figures["probes"], figures["rank_1"], figures["rank_10"]) == (2, 0.5, 0.5)
