"""Models out."""

import collections
import os

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiny import ifr

import ifr_jax
from ifr_jax.errors import UserError
from ifr_jax.interop.exporting import export_run
from ifr_jax.interop.onnx_translation import translate
from ifr_jax.losses import lmf
from ifr_jax.models import ModelConfig, build_network
from ifr_jax.runs.checkpoints import CheckpointWriter, Weights
from ifr_jax.runs.folder import Manifest, Run
from ifr_jax.runs.projection import Projection, write_projection
from ifr_jax.training.config import RunConfig

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

FACES = np.random.default_rng(0).integers(0, 256, (3, 112, 112, 3), np.uint8)
SMALL = {"stages": ((3,), (4,), (6,), (5,), ()), "filters": 7, "input_size": 32, "keep": 5}
IRESNET = {"backbone": "iresnet18", "width": 1 / 16, "filters": 7, "crop": 112, "input_size": 112}


class Borrowed(nn.Module):
    """Flax's own layers."""

    @nn.compact
    def __call__(self, images, mode):
        x = nn.gelu(nn.GroupNorm(2)(nn.Conv(8, (3, 5), 2, kernel_dilation=2)(images)), approximate=False)
        x = nn.max_pool(nn.relu(nn.Conv(8, (3, 3), feature_group_count=4)(x)), (3, 3), (2, 2), "SAME")
        x *= nn.sigmoid(nn.remat(nn.Dense)(8)(x.mean((1, 2), keepdims=True)))
        tokens = nn.LayerNorm()(x.reshape(x.shape[0], -1, 8))
        x += nn.gelu(nn.MultiHeadAttention(2)(tokens)).reshape(x.shape)
        padded = jnp.pad(nn.BatchNorm(True)(x), [(0, 0), (1, 0), (0, 1), (0, 0)])
        return [
            x - x[..., ::-1] * x[..., :1],
            x[:, 1::2, 1::2],
            nn.softplus(nn.avg_pool(nn.silu(padded), (3, 3), (2, 2), "SAME")),
        ]


class Through(nn.Module):
    function: object

    def __call__(self, images, mode):
        return [self.function(images)]


def random_run(folder, model, backbone=None):
    def fill(path, like):
        noise = rng.uniform(-1, 1, like.shape).astype(np.float32)
        if like.ndim > 1:
            return noise * (3 * like.shape[-1] / like.size) ** 0.5
        return 0.3 * noise + (path[-1].key in ("scale", "var"))

    config, run, rng = ModelConfig(**model), Run(folder / "run"), np.random.default_rng(0)
    images = jnp.zeros((1, config.input_size, config.input_size, 3))
    variables = jax.tree.map_with_path(
        fill, jax.eval_shape(build_network(config, backbone).init, jax.random.key(0), images)
    )
    with run.claim(), CheckpointWriter(run, 2) as writer:
        run.describe(
            Manifest(data="", faces=0, people=[], template=[]), RunConfig().model_copy(update={"model": config})
        )
        writer.save(Weights(0, variables, config.keep or 1), None)
    return folder / "run"


def run_onnx(content, images):
    import onnxruntime

    onnx.checker.check_model(content, full_check=True)
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, {"images": images})[0]


def assert_exported(path, expected):
    """For two batch sizes, to 1e-4 of the largest value."""
    for count in (1, 3):
        if path.suffix == ".onnx":
            actual = run_onnx(path.read_bytes(), (FACES[:count].transpose(0, 3, 1, 2) - np.float32(127.5)) / 127.5)
        else:
            actual = jax.export.deserialize(bytearray(path.read_bytes())).call(FACES[:count])
        assert_allclose(actual, expected[:count], atol=1e-4 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize(
    ("model", "backbone"),
    [
        (SMALL | {"crop": 100, "input_size": 36, "window": 20, "track": True, "context": 0.5}, None),
        (IRESNET | {"head": "dense", "keep": None}, None),
        (SMALL, Borrowed()),
    ],
    ids=["windows", "dense", "own backbone"],
)
def test_onnx_gives_the_runs_features(tmp_path, model, backbone):
    run = random_run(tmp_path, model, backbone)
    assert export_run(run, tmp_path / "new" / "a.onnx", backbone=backbone)["size"] == 7
    assert_exported(tmp_path / "new" / "a.onnx", ifr_jax.load(run, backbone=backbone).features(FACES, mirror=False))


def test_both_formats_take_the_mirror_and_the_projection(tmp_path):
    run = random_run(tmp_path, SMALL)
    write_projection(Run(run), 0, Projection(np.random.default_rng(0).standard_normal((7, 4)), {}))
    assert ifr("export", run, "--out", tmp_path / "a.onnx", "--mirror", "--json")["size"] == 4
    export_run(run, tmp_path / "a.stablehlo", mirror=True)
    for name in ("a.onnx", "a.stablehlo"):
        assert_exported(tmp_path / name, ifr_jax.load(run).features(FACES))


def test_the_graph_is_one_that_insightface_takes_for_a_recogniser(tmp_path):
    export_run(random_run(tmp_path, IRESNET | {"crop": 96, "input_size": 96, "context": 0}), tmp_path / "a.onnx")
    graph = onnx.load(tmp_path / "a.onnx").graph
    ends = [
        [d.dim_param or d.dim_value for d in end.type.tensor_type.shape.dim] for end in (*graph.input, *graph.output)
    ]
    assert ends == [["batch", 3, 112, 112], ["batch", 7]]
    assert not any(node.name.startswith(("Sub", "Mul", "_minus", "_mul")) for node in graph.node)
    # Two stages of five convolutions, the stem and the filters: the coarse stages are unused. No layer transposes.
    counts = collections.Counter(node.op_type for node in graph.node)
    assert (counts["Conv"], counts["PRelu"]) == (12, 5) and counts["Transpose"] < 8


def test_insightface_itself_loads_it(tmp_path):
    model_zoo = pytest.importorskip("insightface.model_zoo")
    run = random_run(tmp_path, IRESNET | {"crop": 96, "input_size": 96})
    export_run(run, tmp_path / "a.onnx")
    recogniser = model_zoo.get_model(str(tmp_path / "a.onnx"), providers=["CPUExecutionProvider"])
    assert recogniser.taskname == "recognition"
    expected = ifr_jax.load(run).features(FACES, mirror=False)
    assert np.abs(recogniser.get_feat(list(FACES[..., ::-1])) - expected).max() < 1e-4


def test_ties_go_to_the_earlier_position():
    psi = np.random.default_rng(0).integers(-2, 3, (2, 5, 4, 6)).astype(np.float32)
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 5, 4, 6"), jnp.float32)
    for keep in (1, 11, 19, 20):
        content = translate(jax.make_jaxpr(lambda psi, keep=keep: lmf(psi, keep))(like))
        assert_array_equal(run_onnx(content, psi), lmf(psi, keep))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: x.sort(1), r"no rule for JAX's sort.*\.stablehlo"), (lambda x: x / len(x), "fixed batch size")],
)
def test_a_backbone_that_cannot_be_exported_is_told_why(tmp_path, function, message):
    (tmp_path / "a.onnx").write_text("an earlier export")
    with pytest.raises(UserError, match=message):
        export_run(
            random_run(tmp_path, SMALL, Through(function)), tmp_path / "a.onnx", force=True, backbone=Through(function)
        )
    assert (tmp_path / "a.onnx").read_text() == "an earlier export"


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"\.onnx or \.stablehlo"):
        export_run(tmp_path, tmp_path / "a.tflite")
