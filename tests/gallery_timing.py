"""Times `ifr search` in a million entries: `python tests/gallery_timing.py MODEL QUERIES FOLDER`.

QUERIES is a folder of aligned crops. FOLDER gets a gallery of random embeddings.
"""

import dataclasses
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

ENTRIES = 1_000_000


def write_gallery(model, queries, out):
    import numpy as np

    import ifr_jax
    from ifr_jax.gallery import embed_files
    from ifr_jax.similarity import unit

    few = embed_files(ifr_jax.load(model), queries, by_part=False)
    many = few.select(np.arange(ENTRIES) % len(few.paths))
    for start in range(len(few.paths), ENTRIES, 10_000):
        block = many.embeddings[start : start + 10_000]
        block[:] = unit(np.random.default_rng(start).random(block.shape, np.float32) - 0.5)
    dataclasses.replace(many, names=np.array([f"person {row // 4}" for row in range(ENTRIES)])).save(out, force=True)
    print(f"embeddings: {many.embeddings.nbytes / 1e9:.2f} GB")


if __name__ == "__main__":
    model, queries, folder = sys.argv[1:]
    gallery = Path(folder) / "million.npz"
    # In a process of its own, since a child's peak memory starts from its parent's.
    (writer := multiprocessing.Process(target=write_gallery, args=(model, queries, gallery))).start()
    writer.join()
    start = time.perf_counter()
    job = subprocess.Popen(
        [sys.executable, "-m", "ifr_jax", "search", model, queries, gallery], stdout=subprocess.DEVNULL
    )
    _, status, used = os.wait4(job.pid, 0)
    print(f"status {status}: {time.perf_counter() - start:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU")
    print(f"peak memory: {used.ru_maxrss * 1024 / 1e9:.2f} GB")
