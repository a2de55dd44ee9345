"""A comparison reuses a run only while all the code that made it stays the same."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

import recbole_mm
from recbole_mm.config import registry
from recbole_mm.tuning import source

MINE = Path(__file__).with_name("cases") / "stale_constant/mine.py"
MODEL = """
from recbole_mm.models.multimodal.freedom import FREEDOM
{top}

class Mine(FREEDOM):
    def start_epoch(self):
        {body}
"""


@pytest.fixture
def forget(monkeypatch):
    """Lets a test import modules from its working folder. Calling it forgets them, as a new process would."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "weights", "parts")]:
            del sys.modules[name]
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    yield forget
    forget()


def test_an_edit_to_an_imported_constant_trains_again(forget, data_path):
    def recall(sign):
        forget()
        Path("weights.py").write_text(f"SIGN = {sign}")
        settings = {"data_path": str(data_path), "epochs": 3, "train_batch_size": 128}
        outcome = recbole_mm.compare("mine.py:Mine", "planted", None, settings, seeds=[1], output_dir="out")
        return outcome["results"][0]["recall@20"]

    shutil.copy(MINE, ".")
    assert recall(1.0) == recall(1.0) and len(list(Path("out/runs").iterdir())) == 1
    assert recall(-1.0) < recall(1.0) and len(list(Path("out/runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("top", "body", "edited"),
    [
        ("", "from weights import SIGN", "weights.py"),  # not imported until training
        ("from parts import SIGN", "SIGN", "parts/inner.py"),  # through a package's relative import
        ("", "import parts.inner", "parts/inner.py"),
        ("SIGN = open('numbers.txt').read()", "SIGN", "numbers.txt"),
    ],
)
def test_the_digest_follows_every_way_to_a_constant(forget, top, body, edited):
    def digest():
        forget()
        return source.source_digest(registry.resolved("mine.py:Mine"))

    Path("parts").mkdir()
    Path("parts/__init__.py").write_text("from .inner import SIGN")
    Path("mine.py").write_text(MODEL.format(top=top, body=body))
    for name in ("weights.py", "parts/inner.py", "numbers.txt", "unrelated.py"):
        Path(name).write_text("SIGN = 1")
    before = digest()
    Path("unrelated.py").write_text("SIGN = 2")
    assert digest() == before
    Path(edited).write_text("SIGN = 2")
    assert digest() != before


def test_a_constant_that_changes_in_memory_changes_the_digest(forget):
    """As in a notebook."""
    Path("weights.py").write_text("TABLE = {'sign': [1]}")
    Path("mine.py").write_text(MODEL.format(top="import weights\ndef helper(): weights.TABLE", body="helper()"))
    before = source.source_digest(registry.resolved("mine.py:Mine"))
    sys.modules["weights"].TABLE["sign"][0] = -1
    assert source.source_digest("Mine") != before


def test_every_package_of_ours_counts_but_not_another_model(tmp_path, monkeypatch):
    package = tmp_path / "recbole_mm"
    shutil.copytree(source._PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))

    def in_the_copy(module):
        path = tmp_path.joinpath(*module.split("."))
        return [path / "__init__.py", path.with_suffix(".py")]

    def changes_the_digest(name):
        before, path = source.source_digest("FREEDOM"), package / name
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write("EDITED = True\n")
        return source.source_digest("FREEDOM") != before

    monkeypatch.setattr(source, "_PACKAGE", package)
    monkeypatch.setattr(source, "_possible_files", in_the_copy)
    counted = ["runs/conduct.py", "config/layers.py", "io/files.py", "models/base.py", "brand_new/part.py"]
    assert [name for name in counted if not changes_the_digest(name)] == []
    assert not changes_the_digest("models/multimodal/grcn.py")
    assert not changes_the_digest("comparison/report/layout.py")
