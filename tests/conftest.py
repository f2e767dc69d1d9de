import os
import shutil
import tarfile
from pathlib import Path

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
# The tests' time goes into compiling programs that run only a few times. The variable is for the commands.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"

SHARED = Path(os.environ.get("IFR_TEST_DATA", Path(__file__).parents[2] / "shared"))


@pytest.fixture(scope="session")
def shared():
    """Real faces and reference files, which are not ours to redistribute. Tests skip without them."""
    if not SHARED.is_dir():
        pytest.skip("no reference data: set IFR_TEST_DATA")
    return SHARED


@pytest.fixture(scope="session")
def unpacked(shared, tmp_path_factory):
    """`unpacked("orl")` is a folder with the content of that archive of reference data."""

    def unpack(name):
        folder = tmp_path_factory.getbasetemp() / f"unpacked-{name}"
        if not folder.exists():
            with tarfile.open(shared / "data" / f"{name}.tar.gz") as archive:
                archive.extractall(folder, filter="data")
        return folder

    return unpack


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Nothing goes to the user's cache, and the tests share what they compile."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    jax.config.update("jax_compilation_cache_dir", str(folder / "ifr_jax" / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.setenv("XDG_DATA_HOME", str(base / "data"))
        yield


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    """11 rendered people of 3 faces each: `images`, `landmarks.txt`, `pairs.txt` and the prepared `data`."""
    from ifr_jax.data.faces import Alignment
    from ifr_jax.data.prepare import prepare
    from ifr_jax.demo.folders import write_pairs, write_people

    folder = tmp_path_factory.mktemp("rendered")
    write_people(folder, range(11), 3)
    write_pairs(folder / "pairs.txt", range(11), 3)
    prepare(folder / "images", folder / "data", alignment=Alignment(folder / "landmarks.txt"))
    return folder


@pytest.fixture(scope="session")
def tiny_run(rendered, tmp_path_factory):
    """A finished run of `tiny.yaml`. Tests that change it take a copy."""
    from tiny import tiny_config

    from ifr_jax.training.job.loop import train

    out = tmp_path_factory.mktemp("runs") / "tiny"
    train(tiny_config(), rendered / "data", out)
    return out


@pytest.fixture
def copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "copy")


@pytest.fixture(scope="session")
def other_data(rendered, tmp_path_factory):
    """Three of the rendered people, prepared."""
    from ifr_jax.data.faces import Alignment
    from ifr_jax.data.prepare import prepare

    folder = tmp_path_factory.mktemp("other")
    (folder / "people.txt").write_text("person_0001\nperson_0002\nperson_0003\n")
    alignment = Alignment(rendered / "landmarks.txt")
    prepare(rendered / "images", folder / "data", alignment=alignment, people=folder / "people.txt")
    return folder / "data"
