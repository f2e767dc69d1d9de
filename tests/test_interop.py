"""Weights in."""

import json
import os
import pickle
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from state_dicts import iresnet_shapes, state_dict
from tiny import ifr

import ifr_jax
from ifr_jax.errors import UserError
from ifr_jax.interop.arcface import read_arcface
from ifr_jax.interop.importing import import_weights
from ifr_jax.interop.tensor_files import open_tensors, reading

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def weights():
    """An iresnet18 with embeddings of 8."""
    return state_dict(iresnet_shapes(size=8))


def saved(tensors, folder):
    save_file(tensors, folder / "model.safetensors")
    return folder / "model.safetensors"


def refusal(path):
    with pytest.raises(UserError, match=path.name) as caught:
        import_weights(path, path.with_name("run"))
    assert not path.with_name("run").exists()
    return str(caught.value)


def test_an_import_gives_arcface_torchs_embeddings(shared, tmp_path):
    case = json.loads((shared / "cases" / "iresnet18.json").read_text())
    assert {name: tuple(shape) for name, shape in case["shapes"].items()} == iresnet_shapes()
    found = ifr("import", saved(state_dict(case["shapes"]), tmp_path), "--out", tmp_path / "run", "--json")
    assert (found["backbone"], found["filters"]) == ("iresnet18", 512)
    faces = np.random.RandomState(0).randint(0, 256, (2, 112, 112, 3)).astype(np.uint8)
    assert_allclose(ifr_jax.load(tmp_path / "run").features(faces, mirror=False), case["embeddings"], atol=1e-4)


def test_a_run_is_never_overwritten(weights, tmp_path):
    halved = {name: x.astype(jnp.bfloat16) for name, x in weights.items() if "num_batches" not in name}
    path, run = saved(halved, tmp_path), tmp_path / "run"
    assert import_weights(path, run)["filters"] == 8
    with pytest.raises(UserError, match="is a run already"):
        import_weights(saved(weights, tmp_path), run)
    bias = ifr_jax.load(run).encoder.weights.variables["params"]["head"]["dense"]["bias"]
    assert bias.dtype == np.float32 and (bias == halved["fc.bias"]).all()


def test_a_training_checkpoint_gives_its_backbone(torch, weights, tmp_path):
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(layer.parameters(), np.float64(0.1), 0.9)
    checkpoint = {
        "epoch": 3,
        "state_dict_backbone": {f"_orig_mod.module.{name}": torch.from_numpy(x) for name, x in weights.items()},
        "state_dict_softmax_fc": layer.state_dict(),
        "state_lr_scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 9]).state_dict(),
        "state_optimizer": optimizer.state_dict(),
    }
    torch.save(checkpoint, tmp_path / "checkpoint_gpu_0.pt")
    (config, variables), expected = (
        read_arcface(tmp_path / "checkpoint_gpu_0.pt"),
        read_arcface(saved(weights, tmp_path)),
    )
    assert config == expected[0] and jax.tree.all(jax.tree.map(np.array_equal, variables, expected[1]))


@FORMATS
@pytest.mark.parametrize("protocol", [2, 5])
def test_pytorchs_files_give_pytorchs_values(torch, tmp_path, zipped, protocol):
    whole = torch.arange(120.0).reshape(2, 3, 4, 5) / 7
    tensors = {str(dtype): whole.to(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.int64)}
    tensors |= {"channels last": whole.contiguous(memory_format=torch.channels_last), "view": whole[1, :, 1::2]}
    tensors |= {
        "scalar": whole[1, 1, 1, 1],
        "parameter": torch.nn.Parameter(whole),
        **torch.nn.BatchNorm1d(2).state_dict(),
    }
    torch.save(tensors, tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    with open_tensors(tmp_path / "a.pt") as content:
        for name, tensor in tensors.items():
            assert_array_equal(content[name].read().astype(float), tensor.detach().double().numpy(), name, strict=True)


@FORMATS
def test_a_pickles_code_is_not_run(torch, tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"conv1.weight": Payload()}, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert "mkdir', which is not allowed and was not run" in refusal(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


@FORMATS
def test_a_file_cut_short_is_refused(torch, tmp_path, zipped):
    path = tmp_path / "a.pt"
    torch.save({"a": torch.ones(1000)}, path, _use_new_zipfile_serialization=zipped)
    whole = path.read_bytes()
    for size in (40, 200, len(whole) - 400):
        path.write_bytes(whole[:size])
        with pytest.raises(UserError, match="cannot be read"), open_tensors(path) as content, reading(path):
            content["a"].read()


def test_what_does_not_fit_is_named(weights, tmp_path):
    wrong = weights | {"head.weight": weights["fc.bias"], "fc.weight": weights["fc.weight"][:7]}
    del wrong["layer3.1.bn2.running_var"], wrong["prelu.weight"]
    assert refusal(saved(wrong, tmp_path)).splitlines()[1:4] == [
        "  missing: layer3.1.bn2.running_var, prelu.weight",
        "  extra: head.weight",
        "  misshapen: fc.weight is (7, 25088) and not (8, 25088)",
    ]


def test_a_network_under_a_prefix_is_found(weights, tmp_path):
    wrapped = {f"model.backbone.{name}": x for name, x in weights.items()} | {"head.weight": np.ones((3, 8), "f4")}
    plain = read_arcface(saved(weights, tmp_path))[1]
    jax.tree.map(assert_array_equal, read_arcface(saved(wrapped, tmp_path))[1], plain)
    both = wrapped | {"ema.layer1.0.conv1.weight": weights["layer1.0.conv1.weight"]}
    assert all(word in refusal(saved(both, tmp_path)) for word in ("'ema.'", "'model.backbone.'"))


def test_unusable_values_are_named(weights, tmp_path):
    wrong = {"fc.bias": np.arange(8), "bn1.bias": np.full(64, np.nan), "bn2.running_var": np.full(512, -1.0)}
    lines = refusal(saved(weights | wrong, tmp_path)).splitlines()
    assert lines[1:4] == ["  not floating point: fc.bias", "  not finite: bn1.bias", "  negative: bn2.running_var"]


@pytest.mark.parametrize(("blocks", "depth"), [((3, 4, 6, 3), 34), ((3, 4, 14, 3), 50), ((3, 13, 30, 3), 100)])
def test_the_depth_is_found_from_the_names(tmp_path, blocks, depth):
    message = refusal(saved(dict.fromkeys(iresnet_shapes(blocks), np.zeros(1)), tmp_path))
    assert f"fit iresnet{depth}:\n  misshapen" in message and " more\n" in message


def test_other_files_are_told_apart(tmp_path):
    assert "AdaFace" in refusal(saved({"model.input_layer.0.weight": np.zeros(1)}, tmp_path))
    assert "twice" in refusal(saved({"fc.bias": np.zeros(1), "module.fc.bias": np.ones(1)}, tmp_path))
    path = tmp_path / "model.pt"
    assert "not a file" in refusal(path)
    for content, message in [(b"", "neither"), (b"version https://git-lfs.github.com/spec/v1", "git lfs pull")]:
        path.write_bytes(content)
        assert message in refusal(path)
    for name, content, message in [
        ("data.pkl", pickle.dumps({"epoch": 1}), "no state dict"),
        ("data.pkl", bytes(10**6), "far more than the whole archive"),
        ("data.pkl", pickle.dumps(os.getcwd), "not allowed and was not run"),
        ("constants.pkl", b"", "TorchScript"),
        ("photo.jpg", b"", "no data.pkl"),
    ]:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"model/{name}", content)
        assert message in refusal(path)
