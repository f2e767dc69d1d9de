"""Timings of a model as it is deployed, beside onnxruntime: embedding, and a whole `ifr verify`.

python -m ifr_jax.bench.deployed SIDE MODEL FACES times one side in a process of its own, and prints JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ifr_jax import process
from ifr_jax.bench.case import time_calls
from ifr_jax.encoders.onnx_file import OnnxEncoder, is_onnx
from ifr_jax.errors import UserError
from ifr_jax.geometry.template import FACE_SIZE
from ifr_jax.recognizer import check_is_run, load
from ifr_jax.similarity import unit

_AGREEMENT = 0.999  # the least cosine between the two sides' embeddings, for a ratio to be given
_PEER_BATCHES = (1, 4, 16)
_OPENING = "import cv2, onnxruntime, sys; onnxruntime.InferenceSession(sys.argv[1])"

Row = dict[str, Any]


def time_model(model: str, counts: list[int], repeats: int) -> list[Row]:
    """An ONNX file is imported for our side, and a run is exported for onnxruntime's."""
    from ifr_jax.interop.exporting import export_run
    from ifr_jax.interop.importing import import_weights

    with tempfile.TemporaryDirectory() as scratch:
        run, file = f"{scratch}/run", f"{scratch}/model.onnx"
        if is_onnx(model):
            file = str(OnnxEncoder(model).path)
            import_weights(file, run)
        else:
            check_is_run(run := model)
            export_run(run, file)
        return [
            *(_embedding(run, file, count, repeats) for count in counts),
            _starting(run, file, Path(scratch), repeats),
        ]


def describe(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        lines.append(row["work"])
        for name, side in row["sides"].items():
            times = f"{side['seconds'] * 1e3:9.1f} ms  ({side['fastest'] * 1e3:.1f} - {side['slowest'] * 1e3:.1f})"
            ratio = f"{side['ratio']:.2f}x the peer's speed" if "ratio" in side else side.get("setting", "")
            lines.append(f"  {name:34}{times:36}{ratio}".rstrip())
    return "\n".join(lines)


def _embedding(run: str, file: str, count: int, repeats: int) -> Row:
    def measured(side: str, model: str) -> Row:
        return json.loads(_python("-m", __name__, side, model, str(count), str(repeats)))

    peer = measured("onnxruntime", file)
    sides = {
        "ifr_jax, as the commands set it up": measured("command", run),
        "ifr_jax, as a library": measured("library", run),
    }
    expected = unit(np.array(peer.pop("embedding")))
    for side in sides.values():
        if unit(np.array(side.pop("embedding"))) @ expected >= _AGREEMENT:
            side["ratio"] = peer["seconds"] / side["seconds"]
    return {"work": f"embedding {count} faces, without mirrors", "sides": sides | {"onnxruntime": peer}}


def _starting(run: str, file: str, scratch: Path, repeats: int) -> Row:
    pair = [str(scratch / f"{name}.png") for name in "ab"]
    for path, face in zip(pair, _faces(2), strict=True):
        Image.fromarray(face).save(path)
    commands = {
        "ifr verify, on the ONNX file": ("-m", "ifr_jax", "verify", file, *pair),
        "ifr verify, on the run": ("-m", "ifr_jax", "verify", run, *pair),
        "opening the file in onnxruntime": ("-c", _OPENING, file),
    }
    *ours, peer = sides = [time_calls(lambda each=each: _python(*each), repeats) for each in commands.values()]  # type: ignore[misc]
    ours[0]["ratio"] = peer["seconds"] / ours[0]["seconds"]
    return {"work": "a whole process", "sides": dict(zip(commands, sides, strict=True))}


def _python(*arguments: str) -> str:
    """As a user's shell would start it, without this process's own settings."""
    ours = ("GLIBC_TUNABLES", "JAX_COMPILATION_CACHE_DIR", "XLA_FLAGS")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    environment["ORT_DISABLE_TELEMETRY"] = "1"
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"a timing failed: {done.stderr.strip().rpartition(chr(10))[2]}")
    return done.stdout


def _faces(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, FACE_SIZE, FACE_SIZE, 3), np.uint8)


def _time_ours(run: str, faces: np.ndarray, repeats: int) -> Row:
    model = load(run)
    return time_calls(lambda: model.embed(faces, False), repeats) | {"embedding": model.embed(faces, False)[0].tolist()}


def _time_onnxruntime(file: str, faces: np.ndarray, repeats: int) -> Row:
    """Its best setting: one face on each core, or batches that the cores share. Its input is ready beforehand."""
    encoder, cores, timings = OnnxEncoder(file), process.cores(), []
    import onnxruntime

    images = np.ascontiguousarray(encoder.convention.apply(faces))
    for batch, threads in [(1, 1), *((batch, cores) for batch in _PEER_BATCHES if batch <= len(faces))]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        if session.get_inputs()[0].shape[0] == 1 < batch:
            continue
        feeds = [{encoder.source: images[start : start + batch]} for start in range(0, len(images), batch)]
        with ThreadPoolExecutor(cores // threads) as pool:
            timing = time_calls(lambda: list(pool.map(session.run, [None] * len(feeds), feeds)), repeats)  # noqa: B023
        timings.append(timing | {"setting": f"batches of {batch}, on {threads} of {cores} cores each"})
    best: Row = min(timings, key=lambda timing: timing["seconds"])
    return best | {"embedding": encoder.encode(faces[:1]).features[0].tolist()}


if __name__ == "__main__":
    side, model, count, repeats = sys.argv[1:]
    if side == "command":
        process.restart_with_tuned_allocator()
        process.tune_cpu()
    timer = _time_onnxruntime if side == "onnxruntime" else _time_ours
    print(json.dumps(timer(model, _faces(int(count)), int(repeats))))
