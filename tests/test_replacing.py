"""`prepare` and `export` lose nothing of the user's, and a killed one leaves nothing behind its retry."""

import subprocess
import sys
from pathlib import Path

import pytest
from catalogue import clicks, contents

import recbole_mm
from recbole_mm import UserError
from recbole_mm.io.files import read_yaml
from recbole_mm.io.staging import clear_leftovers, staged

SHOP = Path("dataset/shop")
CONFIG = SHOP / "shop.yaml"

KILLED = """
import os, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
from recbole_mm.io.staging import staged

steps, rename = iter(range(int(sys.argv[3]))), Path.rename
Path.rename = lambda *paths: os._exit(9) if next(steps, None) is None else rename(*paths)
with staged(Path(sys.argv[2]), ["a", "b"]) as stage:
    for name in "ab":
        (stage / name / "file").write_text("new")
"""


def prepare(rows=None, **options):
    (clicks() if rows is None else rows).to_csv("clicks.csv", index=False)
    return recbole_mm.prepare("clicks.csv", "shop", overwrite=True, **options)


def kill_while_staging(folder, renames=0):
    done = subprocess.run([sys.executable, "-c", KILLED, Path(__file__).parents[1], folder, str(renames)])
    assert done.returncode == 9 and list(Path(folder).glob(".partial-*"))


@pytest.mark.parametrize("renames", range(5))
def test_a_kill_at_any_step_leaves_all_old_folders_or_all_new_ones(renames):
    for name in "ab":
        Path("data", name).mkdir(parents=True)
        Path("data", name, "file").write_text("old")
    kill_while_staging("data", renames)
    clear_leftovers(Path("data"))
    found = {path.name: (path / "file").read_text() for path in Path("data").iterdir()}
    assert found == dict.fromkeys("ab", "old" if renames < 3 else "new")


def test_a_retry_clears_dead_stages_and_no_living_one():
    kill_while_staging("dataset")
    with staged(Path("dataset"), ["other"]):
        prepare()
    assert sorted(path.name for path in Path("dataset").iterdir()) == ["other", "shop"]


def test_an_interrupted_export_does_not_block_its_retry(monkeypatch):
    prepare(split="random")
    recbole_mm.run("BPR", "shop", config_dict={"epochs": 1}, output_dir="run")
    kill_while_staging("out")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("recbole_mm.workflows.export.write_json", lambda *_: 1 / 0)
        recbole_mm.export("run", "out")
    assert not list(Path("out").iterdir())
    recbole_mm.export("run", "out")
    assert Path("out/export.json").is_file() and not list(Path("out").glob(".*"))


@pytest.mark.parametrize("version", [1, 2])
def test_overwriting_keeps_what_the_user_changed_and_renews_the_rest(version):
    prepare()
    own = "# tuned in May\nMMBlend:\n  content_weight: 0.5  # was 1\n"
    text = CONFIG.read_text().replace("format: 3", f"format: {version}\n  owner: me")
    CONFIG.write_text(text.replace("load_col:\n", "load_col:\n  item: [item_id]\n") + own)
    for _ in range(2):
        summary = prepare(rating_column="none")
        settings = read_yaml(CONFIG)
        assert settings["load_col"] == {"inter": ["user_id", "item_id", "timestamp"], "item": ["item_id"]}
        assert CONFIG.read_text().endswith(own) and "load_col, MMBlend" in str(summary)
        assert (settings["about"]["format"], settings["about"]["owner"]) == (3, "me")


def test_overwriting_keeps_a_setting_of_one_domain():
    rows = clicks().assign(domain=["a", "b"] * 400)
    prepare(rows, domains="a,b")
    CONFIG.write_text(CONFIG.read_text().replace("source_domain:\n", "source_domain:\n  modalities: []\n"))
    prepare(rows, domains="b,a")
    assert read_yaml(CONFIG)["source_domain"] == {"dataset": "shop_b", "modalities": []}


def test_the_protocol_follows_the_split():
    for split in ("global_time", "random", "global_time"):
        assert "are kept" not in str(prepare(split=split))
        assert read_yaml(CONFIG).get("protocol") == ("time" if split == "global_time" else None)


def test_an_input_is_never_replaced():
    before = contents(prepare().folder)
    Path("link.inter").symlink_to(SHOP.resolve() / "shop.train.inter")
    for path in (SHOP / "shop.train.inter", "link.inter"):
        with pytest.raises(UserError, match="is an input"):
            recbole_mm.prepare(path, "shop", overwrite=True)
    assert contents(SHOP) == before
