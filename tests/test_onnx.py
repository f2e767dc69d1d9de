"""ONNX recognisers, run as they are and imported, against onnxruntime called directly."""

import itertools
import math
import subprocess
import sys

import graphs
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from tiny import ifr, tiny_config

import ifr_jax
from ifr_jax.data.faces import Face
from ifr_jax.data.prepared import open_prepared
from ifr_jax.errors import UserError
from ifr_jax.geometry.parts import PARTS
from ifr_jax.geometry.template import FIVE_POINTS, PIXELS
from ifr_jax.interop.importing import import_weights
from ifr_jax.interpret import perturbation
from ifr_jax.interpret.swap import swap_scores


@pytest.fixture(scope="module")
def faces(rendered):
    return open_prepared(rendered / "data").read(range(0, 15, 3)).images


def assert_near(ours, theirs, tolerance=1e-4):
    assert np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()


KINDS = [
    {"scaling": "mxnet", "batch": 1},
    {"head": "dense", "last": True, "width": 96, "scaling": "divided", "batch": 2},
    {"head": "pooled", "scaling": "fractions"},
    {"head": "dense", "dtype": np.float16},
]


@pytest.mark.parametrize("kind", [*KINDS, {"scaling": "batch norm"}, {"scaling": "folded"}, {}], ids=str)
def test_files_are_fed_as_their_graphs_expect(kind, faces, tmp_path):
    path = graphs.recogniser(tmp_path / "model.ONNX", **kind)
    model, (mean, deviation) = ifr_jax.load(path), graphs.SCALINGS[kind.get("scaling", "none")][1]
    assert f"RGB, mean {mean}, deviation {deviation}," in model.input and model.people is None
    assert_near(model.features(faces, mirror=False), graphs.directly(path, faces, mean, deviation), 1e-5)
    assert model.embed(faces[:0]).shape == (0, 24)


def test_the_user_may_set_the_input(faces, tmp_path):
    path = graphs.recogniser(tmp_path / "model.onnx")
    model = ifr_jax.load(path, bgr=True, mean=(100, 110, 120), deviation=60)
    expected = graphs.directly(path, faces[..., ::-1], (100, 110, 120), 60)
    assert_near(model.features(faces, False), expected, 1e-5)
    assert model.fingerprint != ifr_jax.load(path).fingerprint
    import_weights(path, tmp_path / "run", bgr=True, mean=(100, 110, 120), deviation=60)
    assert_near(ifr_jax.load(tmp_path / "run").features(faces, False), expected)
    for wrong in ({"mean": (1, 2)}, {"deviation": 0}, {"mean": "grey"}):
        with pytest.raises(UserError, match=r"the (mean|deviation) is"):
            ifr_jax.load(path, **wrong)


def test_a_quantised_file_runs_but_is_not_imported(faces, tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    plain, path = graphs.recogniser(tmp_path / "plain.onnx", scaling="mxnet"), tmp_path / "int8.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(plain)), plain)
    quantize_dynamic(plain, path, weight_type=QuantType.QUInt8)
    assert_near(ifr_jax.load(path).features(faces, False), graphs.directly(path, faces, 0, 1), 1e-5)
    with pytest.raises(UserError, match=r"ConvInteger.*DynamicQuantizeLinear.*run the file as it is"):
        import_weights(path, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_files_are_named_for_what_they_are(tmp_path):
    (tmp_path / "page.onnx").write_text("<html>Not found</html>")
    for shape, output, message in (
        ([1, 3, 96, 96], "Flatten", "takes 1 x 3 x 96 x 96"),
        ([1, 3, 112, 112], "Relu", "gives 1 x 3"),
    ):
        w = graphs.Writer()
        with pytest.raises(UserError, match=f"not a face recogniser: it {message}"):
            ifr_jax.load(w.save(tmp_path / "other.onnx", shape, [w(output, "x")]))
    for name, message in (
        (tmp_path / "page.onnx", "not an ONNX model"),
        ("hf://owner/model.onnx", "OWNER/REPO/FILE"),
        (7, "a str"),
    ):
        with pytest.raises(UserError, match=message):
            ifr_jax.load(name)


def test_a_detector_with_flat_lists_is_refused(tmp_path):
    w = graphs.Writer()
    lists = [w("Reshape", "x", [-1, width]) for width in (1, 4, 8)]
    for outputs in (lists, lists + [w("Relu", each) for each in lists]):
        with pytest.raises(UserError, match="not a face recogniser"):
            ifr_jax.load(w.save(tmp_path / "detector.onnx", [1, 3, "H", "W"], outputs))


def test_nodes_out_of_order_and_a_length_by_powers_are_imported(faces, tmp_path):
    w = graphs.Writer()
    x = w("Gemm", w("Flatten", w.layer("x", 3, 2, stride=16)), w.weights(8, 98), transB=1)
    unit = w("Div", x, w("Pow", w("ReduceSum", w("Pow", w("Abs", x), 2.0), [1]), 0.5))
    w.nodes.reverse()
    import_weights(path := w.save(tmp_path / "model.onnx", [1, 3, 112, 112], [unit]), tmp_path / "run")
    assert_near(ifr_jax.load(tmp_path / "run").features(faces, False), graphs.directly(path, faces))


@pytest.mark.parametrize(
    ("step", "zero", "fed"), [(1.0, 0, "0, deviation 1,"), (1 / 255, 0, "0, deviation 255"), (1 / 128, 128, "127.5")]
)
def test_a_quantiser_shows_the_range(step, zero, fed, tmp_path):
    w = graphs.Writer()
    w.arrays.append(onnx.numpy_helper.from_array(np.uint8(zero), "zero"))
    x = w("DequantizeLinear", w("QuantizeLinear", "x", step, "zero"), step, "zero")
    path = w.save(tmp_path / "model.onnx", [1, 3, 112, 112], [w("Flatten", w.layer(x, 3, 2, stride=16))])
    assert f"mean {fed}" in ifr_jax.load(path).input


def test_the_hub_is_asked_only_for_its_own_names(tmp_path, monkeypatch):
    asked, path = [], graphs.recogniser(tmp_path / "model.onnx")
    monkeypatch.setattr("ifr_jax.hub.download", lambda *name: asked.append(name) or path)
    assert ifr_jax.load("hf://owner/faces/onnx/model.onnx").fingerprint == ifr_jax.load(path).fingerprint
    assert asked == [("owner/faces", "onnx/model.onnx")]


def test_weights_are_read_only_from_the_models_own_folder(faces, tmp_path):
    (folder := tmp_path / "own").mkdir()
    outside = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    path = graphs.recogniser(folder / "m.onnx", scaling="mxnet", **outside)
    assert_near(ifr_jax.load(path).features(faces, False), graphs.directly(path, faces, 0, 1), 1e-5)
    (folder / "weights").rename(tmp_path / "weights")
    (folder / "link").symlink_to(tmp_path / "weights")
    model = onnx.load(path, load_external_data=False)
    for location in ("../weights", str(tmp_path / "weights"), "link"):
        for tensor in model.graph.initializer:
            for entry in tensor.external_data[:1]:
                entry.value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(UserError, match="outside its folder"):
            ifr_jax.load(path)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_an_import_equals_its_file_and_needs_it_no_more(kind, faces, tmp_path):
    path = graphs.recogniser(tmp_path / "model.onnx", **kind)
    original = ifr_jax.load(path)
    expected, fingerprint = original.features(faces), original.fingerprint
    assert import_weights(path, tmp_path / "run")["filters"] == 24
    path.unlink()
    imported = ifr_jax.load(tmp_path / "run")
    assert_near(imported.features(faces), expected, 5e-3 if "dtype" in kind else 1e-4)
    assert imported.sources == [fingerprint] and imported.people is None


@pytest.mark.parametrize("folded", [False, True])
def test_pytorchs_export_of_an_iresnet_is_imported(folded, faces, tmp_path):
    torch = pytest.importorskip("torch")
    from ifr_jax.bench.peer_network import Block

    rng, weights = np.random.default_rng(0), {}
    for number, (before, after) in enumerate(itertools.pairwise((3, 4, 4, 8, 8))):
        shapes = {"conv1": (3, 3, before, after), "conv2": (3, 3, after, after), "shortcut": (1, 1, before, after)}
        weights |= {f"params/{number}/{name}/kernel": 0.3 * rng.standard_normal(s, "f4") for name, s in shapes.items()}
        for name, size in (("norm1", before), ("norm2", after), ("norm3", after), ("shortcut_norm", after)):
            arrays = ("scale", "bias", "slope")[: 2 + (name == "norm2")]
            weights |= {f"params/{number}/{name}/{array}": rng.random(size, "f4") for array in arrays}
    head = torch.nn.BatchNorm2d(8), torch.nn.Flatten(), torch.nn.Linear(8 * 49, 16), torch.nn.BatchNorm1d(16)
    network = torch.nn.Sequential(*(Block(weights, str(number), 2) for number in range(4)), *head).eval()
    images = torch.from_numpy(faces / np.float32(127.5) - 1).permute(0, 3, 1, 2)
    mode = torch.onnx.TrainingMode.EVAL if folded else torch.onnx.TrainingMode.PRESERVE
    torch.onnx.export(
        network, (images[:1],), tmp_path / "r.onnx", dynamo=False, training=mode, do_constant_folding=folded
    )
    import_weights(tmp_path / "r.onnx", tmp_path / "run")
    assert_near(ifr_jax.load(tmp_path / "run").features(faces, False), network(images).detach().numpy())


def test_an_import_is_a_backbone(rendered, faces, tmp_path):
    import_weights(graphs.recogniser(tmp_path / "model.onnx"), tmp_path / "source")
    changes = [f"train.init_from={tmp_path / 'source'}", "train.steps=2", "optimizer.freeze_early=true"]
    with pytest.raises(UserError, match=r"model\.backbone=imported"):
        ifr_jax.train(tiny_config(*changes), rendered / "data", tmp_path / "run")
    ifr_jax.train(
        tiny_config(*changes, "model.backbone=imported", "model.stages=null"), rendered / "data", tmp_path / "run"
    )
    before, after = (
        ifr_jax.load(tmp_path / run).encoder.weights.variables["params"]["backbone"] for run in ("source", "run")
    )
    moved = [name for name in before if any((before[name][key] != after[name][key]).any() for key in before[name])]
    assert "layer2" not in moved and "layer15" in moved
    assert ifr_jax.load(tmp_path / "run").explain(*faces[:2]).method == "exact"


@pytest.mark.parametrize("parts", [7, 6, 5, 4, 1])
def test_the_design_gives_shapley_values(parts):
    """Exactly, where parts interact in pairs; with four parts or fewer, whatever they do."""
    rng, used = np.random.default_rng(parts), np.arange(7) >= 7 - parts
    pairwise, table = rng.standard_normal((7, 7)), rng.standard_normal(128) * (parts <= 4)

    def value(members):
        return 3 + members @ pairwise @ members + table[int(members @ 2 ** np.arange(7))]

    expected = used * value(np.zeros(7)) / parts
    for members in (np.array(x) for x in itertools.product((0, 1), repeat=7) if not np.any(x * ~used)):
        for part in np.flatnonzero(used * (1 - members)):
            weight = 1 / parts / math.comb(parts - 1, members.sum())
            expected[part] += weight * (value(members + np.eye(7)[part]) - value(members))
    for small in (perturbation._SINGLES, perturbation._TRIPLES):
        sets, solver = perturbation._design(tuple(used), small)
        assert len(sets) <= 16
        assert_allclose(solver @ list(map(value, sets)), expected, atol=1e-6)


@pytest.mark.parametrize("part", [None, "left eye", "all but the mouth"])
def test_any_model_explains_and_matches_by_parts(part, faces, tmp_path):
    model = ifr_jax.load(graphs.recogniser(tmp_path / "model.onnx", "dense"))
    model = model.using_parts(part) if part else model
    pair = Face(faces[0], FIVE_POINTS + np.float32([[4, 0], [2, 0], [7, 1], [3, 0], [2, 0]])), faces[1]
    why, (a, b) = model.explain(*pair), model.embed(pair)
    totals = [why.score, why.map_a.sum(), why.map_b.sum(), sum(why.by_part_a.values()), sum(why.by_part_b.values())]
    assert_allclose([*totals, why.by_filter.sum()], a @ b, atol=1e-5)
    assert why.method == "perturbation" and all(why.by_part[name] == 0 for name in why.excluded)
    if part:
        changed = faces[1].copy()
        changed[88:100, 45:66] = 0
        assert_allclose(model.embed(changed), b, atol=1e-6)


def test_parts_follow_the_landmarks():
    shifted = perturbation.part_masks(perturbation.places_on(FIVE_POINTS + np.float32([9, 0])))
    plain = perturbation.part_masks(perturbation.places_on(None))
    nose = PARTS.index("nose")
    centres = [np.average(PIXELS[..., 0], weights=masks[..., nose]) for masks in (shifted, plain)]
    assert centres[0] - centres[1] == pytest.approx(9, abs=1)


def test_the_swap_scores_follow_their_definitions():
    before = np.tile(np.arange(1.0, 8), (3, 1))
    pure = 0.5 * before[:, None] * (1 - np.eye(7))  # the swapped part loses all, and the rest scale alike
    assert swap_scores(before, pure * 2.2) == pytest.approx({"pointing": 1, "purity": 1})
    assert swap_scores(before, np.roll(pure * 2, 1, 1)) == pytest.approx({"pointing": 0, "purity": 0}, abs=0.1)


def test_the_command_says_how_it_fed_and_explained_and_needs_no_jax(rendered, tmp_path):
    path, (a, b) = graphs.recogniser(tmp_path / "model.onnx"), sorted(rendered.glob("images/*/*.jpg"))[:2]
    aligned = ["--landmarks", rendered / "landmarks.txt"]
    done = ifr("explain", path, a, b, *aligned, "--bgr", "--mean", "1,2,3", "--std", 4)
    assert "BGR, mean 1,2,3, deviation 4" in done.stderr and "by perturbation, from 64 passes" in done.stdout
    code = f"import ifr_jax, sys; pair = {[str(a), str(b)]}; crops = ifr_jax.Alignment(crops=True)"
    code += f"; ifr_jax.load({str(path)!r}).verify(*pair, alignment=crops)"
    modules = subprocess.check_output([sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True).split()
    assert not {"jax", "scipy", "onnx", "pydantic"} & set(modules)


def test_a_real_model_on_real_faces(shared, unpacked):
    path, detector = shared / "models/mobilefacenet.onnx", shared / "models/face_detection_yunet_2026may.onnx"
    model, alignment = ifr_jax.load(path), ifr_jax.Alignment(detector=detector)
    a, b, *_, stranger = sorted(unpacked("lfw_photos").rglob("*.jpg"))
    why = model.explain(a, b, False, alignment=alignment)
    faces = np.stack([face.image for face in why.faces])
    assert_near(model.features(faces, False), graphs.directly(path, faces, 0, 1), 1e-5)
    assert why.score > 0.45 > 0.3 > model.verify(a, stranger, alignment=alignment).score
    with pytest.raises(UserError, match=r"not a face recogniser.*detector"):
        ifr_jax.load(detector)
