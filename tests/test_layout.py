import re
from pathlib import Path

import ifr_jax

LAYERS = [
    *("cli", "demo", "report", "bench", "interop", "training", "gallery", "recognizer", "runs", "interpret"),
    *("evaluation", "data", "models", "losses", "geometry", "hosts", "process", "cache", "chunks", "schema", "errors"),
]


def test_imports_point_down():
    package = Path(ifr_jax.__file__).parent
    for path in set(package.rglob("*.py")) - set(package.glob("__*")):
        allowed = LAYERS[LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py")) :]
        imported = re.findall(r"^\s*from ifr_jax(?:\.| import )(\w+)", path.read_text(), re.MULTILINE)
        assert set(imported) <= set(allowed), path
