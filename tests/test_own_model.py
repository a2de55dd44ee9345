"""Models of a user's own: in a file, or as an installed package's entry point."""

import json
import re
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import recbole_mm
from recbole_mm.checks.contract import CHECKS
from recbole_mm.cli import main
from recbole_mm.config import registry

EXAMPLE = Path(__file__).parents[1] / "examples" / "content_mf"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    site = shutil.copytree(EXAMPLE, tmp_path / "site")
    (site / "content_mf-1.dist-info").mkdir()
    (site / "content_mf-1.dist-info/METADATA").write_text("Name: content_mf\nVersion: 1\n")
    (site / "content_mf-1.dist-info/entry_points.txt").write_text(
        "[recbole_mm.models]\nContentMF = content_mf:ContentMF\n"
    )
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


@pytest.mark.usefixtures("installed")
def test_a_model_of_another_package_trains_compares_and_recommends(data_path):
    common = ["--dataset=planted", f"--data_path={data_path}", "--epochs=8", "--train_batch_size=256"]
    assert main(["--model=ContentMF", *common, "--output_dir=run"]) == 0
    items = [item for _, _, item, _ in recbole_mm.recommend("run", users=["u1"], k=5)]
    assert [int(item[1:]) % 4 for item in items] == [1] * 5
    assert main(["compare", "--models=ContentMF,Pop", "--seeds=1", *common, "--output_dir=table"]) == 0
    recall = pd.read_csv("table/results.csv").set_index("model")["recall@20"]
    assert recall["ContentMF"] > 2 * recall["Pop"]


VARIANT = """
from helper_of_variant import SCALE
from recbole_mm.models.multimodal.freedom import FREEDOM, FreedomSettings

open(__file__ + ".ran", "w").close()


class VariantSettings(FreedomSettings):
    decay: float = 0.25


class Variant(FREEDOM):
    settings_class = VariantSettings

    def calculate_loss(self, interaction):
        return *super().calculate_loss(interaction), SCALE * self.settings.decay * self.embedding.square().mean()


class Deeper(Variant):
    pass
"""


@pytest.fixture
def variant(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/variant.py").write_text(VARIANT)
    (tmp_path / "code/helper_of_variant.py").write_text("SCALE = 2\n")
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "code/variant.py"
    for name in ("variant", "helper_of_variant"):
        sys.modules.pop(name, None)


def test_a_subclass_inherits_defaults_and_search_space(variant):
    variant.with_name("Variant.yaml").write_text("decay: 0.5\ndropout: 0.1\n")
    variant.with_name("Deeper.yaml").write_text("n_ui_layers: 4\n")
    defaults = registry.defaults(registry.resolved(f"{variant}:Deeper"))
    assert defaults == registry.defaults("FREEDOM") | {"decay": 0.5, "dropout": 0.1, "n_ui_layers": 4}


def test_a_run_folder_executes_nothing_until_the_file_is_named_again(variant, data_path, capsys):
    flag, common = f"--model={variant}:Variant", ["--dataset=planted", f"--data_path={data_path}", "--epochs=2"]
    assert main([flag, *common, "--decay=3", "--output_dir=run"]) == 0
    assert len(json.loads(Path("run/result.json").read_text())["epochs"][0]["losses"]) == 3
    del registry._registered["Variant"], sys.modules["variant"]
    (mark := variant.with_name("variant.py.ran")).unlink()
    for name in ("config.yaml", "run.json"):
        shutil.copytree("run", name)
        Path(name, name).write_text(Path(name, name).read_text().replace("Variant", f"{variant}:Variant"))
    assert len(list(recbole_mm.recommend("run", users=["u1"], k=5))) == 5
    for words in (["evaluate", "--run=run"], ["--resume=run"], ["--config_files=run/config.yaml"]):
        assert main(words) == 1
        assert "--model=my_model.py:Variant" in capsys.readouterr().err
    assert main(["evaluate", "--run=run.json"]) == main(["--config_files=config.yaml/config.yaml"]) == 1
    assert not mark.exists()
    assert main(["evaluate", "--run=run", flag]) == main(["--resume=run", flag, "--epochs=3"]) == 0
    assert len(json.loads(Path("run/result.json").read_text())["epochs"]) == 3


def test_a_file_works_in_compare_and_in_further_processes(variant, data_path):
    common = ["--dataset=planted", f"--data_path={data_path}", "--epochs=2", "--Variant.decay=1"]
    assert main(["compare", f"--models={variant}:Variant,Pop", "--seeds=1", *common, "--output_dir=table"]) == 0
    assert list(pd.read_csv("table/results.csv")["model"]) == ["Variant", "Pop"]
    assert main([f"--model={variant}:Variant", *common[:3], "--nproc=2"]) == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class M: pass", "must be a subclass of MultimodalRecommender"),
        ("class M(Base): pass", "lacks calculate_loss(self, interaction), or fit(self) for a closed form; and forward"),
        ("class Other(FREEDOM): pass", "Its models: Other"),
        ("class M(FREEDOM):\n    x = 1 / 0", "variant.py, line 4: ZeroDivisionError"),
        ("class S(FreedomSettings): w: int\nclass M(FREEDOM): settings_class = S", "no default for w"),
        ("class M(FREEDOM):\n    def calculate_loss(self, b): return 1.0", "calculate_loss must return a tensor"),
        ("class M(FREEDOM):\n    def forward(self): return self.embedding", "forward must return the users' and"),
    ],
)
def test_a_missing_piece_is_named(variant, data_path, capsys, source, message):
    imports = "from recbole_mm.models.multimodal import MultimodalRecommender as Base\n"
    variant.write_text(f"{imports}from recbole_mm.models.multimodal.freedom import *\n{source}")
    assert main([f"--model={variant}:M", "--dataset=planted", f"--data_path={data_path}", "--epochs=1"]) == 1
    assert message in capsys.readouterr().err


def test_the_checks_pass_a_sound_model_and_name_what_another_breaks(variant, capsys):
    assert main(["check", f"--model={variant}:Variant"]) == 0
    assert capsys.readouterr().out.count("Passed") == len(CHECKS)

    class Noisy(sys.modules["variant"].Variant):
        def forward(self):
            return tuple(torch.randn_like(part) for part in super().forward())

        def calculate_loss(self, interaction):
            return super().calculate_loss(interaction[interaction["user_id"].unique()])

    with pytest.raises(recbole_mm.UserError, match=r"(?s)where chance is.*draws random numbers.*makes a GPU wait"):
        recbole_mm.check(Noisy)

    class Forgetful(sys.modules["variant"].Variant):
        def forward(self):
            return tuple(part * torch.ones(part.shape[1]) for part in super().forward())

    with pytest.raises(recbole_mm.UserError, match=r"(?s)fails 1 of.*tensors on the GPU and on the CPU"):
        recbole_mm.check(Forgetful, use_gpu=False)


@pytest.mark.usefixtures("variant")
def test_the_cross_domain_example_keeps_the_contract():
    assert len(recbole_mm.check(f"{EXAMPLE.parent / 'two_domains/shared_taste.py'}:SharedTaste")) == len(CHECKS)


def test_the_reference_describes_every_operation_that_a_model_uses():
    reference = (EXAMPLE.parents[1] / "docs/model_reference.md").read_text("utf-8")
    sources = [*Path(recbole_mm.__file__).parent.glob("models/*/*.py"), *EXAMPLE.parent.glob("*/*.py")]
    used = {name for path in sources for name in re.findall(r"\bops\.(\w+)\(", path.read_text("utf-8"))}
    of_several_processes = {"own_part", "summed", "is_divided", "dividing"}
    described = re.findall(r"^(?:- `(\w+)[^`]*`: |### (\w+))", reference, re.MULTILINE)
    assert used - of_several_processes <= {name for names in described for name in names}


@pytest.mark.parametrize("page", ["own_model.md", "porting.md"])
@pytest.mark.usefixtures("variant")
def test_the_manuals_models_keep_the_contract(page):
    source = re.search(r"```python\n(.*?)```", (EXAMPLE.parents[1] / "docs" / page).read_text("utf-8"), re.DOTALL)[1]
    (path := Path(source.split()[1])).write_text(source)
    assert len(recbole_mm.check(f"{path}:{re.findall(r'class ([A-Za-z]+)', source)[-1]}")) == len(CHECKS)
