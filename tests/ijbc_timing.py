"""Times reading and scoring at IJB-C's size, from cached features: `python tests/ijbc_timing.py FOLDER`.

The first call fills FOLDER (1.3 GB) with lists, empty images and random features. Later calls are timed.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np

from ifr_jax.data.faces import Face
from ifr_jax.evaluation.benchmarks import evaluate, open_benchmark
from ifr_jax.evaluation.describing import describe

FACES, TEMPLATES, PEOPLE, PAIRS, FEATURES = 469_375, 23_124, 3_531, 15_658_489, 512
random = np.random.default_rng(0)


class RandomModel:
    fingerprint, people = "random", ()

    def features(self, faces, mirror=True):
        return random.standard_normal((len(faces), FEATURES), np.float32)


def write_list(path, header, lines):
    with path.open("w") as file:
        file.write(header)
        file.writelines(f"{line}\n" for line in lines)


def fill(folder):
    """The first templates are the gallery, one for each person; the rest are probes."""
    meta, crops = folder / "meta", folder / "loose_crop"
    meta.mkdir(parents=True), crops.mkdir()
    for face in range(FACES):
        (crops / f"{face}.jpg").touch()
    templates = np.sort(np.arange(FACES) % TEMPLATES).tolist()
    points = " ".join(["123.456"] * 10)
    write_list(meta / "ijbc_face_tid_mid.txt", "", (f"{n}.jpg {t} {n // 6}" for n, t in enumerate(templates)))
    write_list(meta / "ijbc_name_5pts_score.txt", "", (f"{n}.jpg {points} 0.99" for n in range(FACES)))
    half = PEOPLE // 2
    parts = {"gallery_G1": (0, half), "gallery_G2": (half, PEOPLE), "probe_mixed": (PEOPLE, TEMPLATES)}
    for name, (low, high) in parts.items():
        rows = (f"{t},{t % PEOPLE},img/{n}.jpg,{n},1,2,3,4" for n, t in enumerate(templates) if low <= t < high)
        write_list(meta / f"ijbc_1N_{name}.csv", "TEMPLATE_ID,SUBJECT_ID,FILENAME,SIGHTING_ID,X,Y,W,H\n", rows)
    first, second = random.integers(PEOPLE, size=PAIRS), random.integers(PEOPLE, TEMPLATES, PAIRS)
    pairs = zip(memoryview(first), memoryview(second), strict=True)
    write_list(meta / "ijbc_template_pair_label.txt", "", (f"{a} {b} {a == b % PEOPLE:d}" for a, b in pairs))
    benchmark = open_benchmark(folder)
    benchmark.faces.read = lambda row: (Face(np.zeros(1), None), "landmarks")
    evaluate(RandomModel(), benchmark, cache=folder / "cache")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if not folder.exists():
        fill(folder)
        sys.exit("Filled. Run it again for the timing.")
    start = time.perf_counter()
    print(describe(evaluate(RandomModel(), open_benchmark(folder), cache=folder / "cache").figures))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # from Linux's kilobytes
    print(f"{time.perf_counter() - start:.1f} s, {time.process_time():.1f} s of CPU, {peak:.2f} GB")
