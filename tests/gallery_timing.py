"""Times `ifr search` in a million entries of 512: `python tests/gallery_timing.py MODEL.onnx QUERIES FOLDER`.

QUERIES is a folder of aligned crops. FOLDER gets the model, widened to 512, and a gallery of random embeddings.
"""

import dataclasses
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

ENTRIES, SIZE = 1_000_000, 512


def write_inputs(source, queries, model, out):
    import numpy as np
    import onnx

    import ifr_jax
    from ifr_jax.decisions import store
    from ifr_jax.gallery import embed_files
    from ifr_jax.similarity import unit

    narrow, graph = ifr_jax.load(source), (wide := onnx.load(source)).graph
    graph.initializer.append(onnx.numpy_helper.from_array(np.eye(narrow.encoder.size, SIZE, dtype="f4"), "widen"))
    graph.node.append(onnx.helper.make_node("MatMul", [graph.output[0].name, "widen"], ["wide"]))
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("wide", onnx.TensorProto.FLOAT, None))
    onnx.save(wide, model)
    few = embed_files(ifr_jax.load(model), queries)
    if narrow.calibration:
        store.write(None, few.model, narrow.calibration)
    many = few.select(np.arange(ENTRIES) % len(few.paths))
    for start in range(len(few.paths), ENTRIES, 10_000):
        block = many.embeddings[start : start + 10_000]
        block[:] = unit(np.random.default_rng(start).random(block.shape, np.float32) - 0.5)
    dataclasses.replace(many, names=np.array([f"person {row // 4}" for row in range(ENTRIES)])).save(out, force=True)
    print(f"embeddings: {many.embeddings.nbytes / 1e9:.2f} GB")


if __name__ == "__main__":
    source, queries, folder = sys.argv[1:]
    model, gallery = Path(folder) / "wide.onnx", Path(folder) / "million.npz"
    # In a process of its own, since a child's peak memory starts from its parent's.
    (writer := multiprocessing.Process(target=write_inputs, args=(source, queries, model, gallery))).start()
    writer.join()
    start = time.perf_counter()
    job = subprocess.Popen(
        [sys.executable, "-m", "ifr_jax", "search", model, queries, gallery], stdout=subprocess.DEVNULL
    )
    _, status, used = os.wait4(job.pid, 0)
    print(f"status {status}: {time.perf_counter() - start:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU")
    print(f"peak memory: {used.ru_maxrss * 1024 / 1e9:.2f} GB")
