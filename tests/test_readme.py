"""The README's commands, run in order as they are written, with fewer epochs and seeds, and the manual."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import planted
import pytest

from recbole_mm.cli import _parser, main
from recbole_mm.io.publications import publication

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
SHORTER = {"train": ["--epochs=1"], "tune": ["--epochs=1"], "compare": ["--epochs=1", "--seeds=1"]}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def commands(program):
    lines = (shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines())
    return [words[1:] for words in lines if words[:1] == [program]]


def test_the_commands_work(capsys):
    pairs = planted.pairs(60, 80, 12, np.random.default_rng(0))
    times = np.random.default_rng(1).permutation(len(pairs))
    rows = (f"u{user},i{item},{time}\n" for (user, item), time in zip(pairs, times, strict=True))
    Path("orders.csv").write_text("user_id,item_id,timestamp\n" + "".join(rows))
    Path("products.csv").write_text("item_id,title\n" + "".join(f"i{n},thing{n} of kind{n % 4}\n" for n in range(80)))
    assert len(commands("recbole-mm")) >= 8
    for words in commands("recbole-mm"):
        name = "train" if words[0].startswith("-") else words[0]
        if name == "download":  # tests use no network, so a small dataset stands in
            dataset = _parser(name).parse_args(words[1:]).dataset
            assert publication(dataset)
            planted.mmrec(Path("dataset"), dataset)
            continue
        offline = ["--text_encoder=tfidf"] if name == "prepare" else []
        assert main([*words, *SHORTER.get(name, []), *offline]) == 0, capsys.readouterr().err
        assert capsys.readouterr().out


def test_the_python_example_works():
    (example,) = blocks("python")
    exec(example, names := {})
    assert names["result"]["test_result"]["recall@20"] > 0.1


@pytest.mark.parametrize("target", commands("make"), ids=" ".join)
def test_the_make_targets_exist(target):
    """They install the project, so `.ci/run` is what runs them."""
    subprocess.run(["make", "--dry-run", *target], cwd=ROOT, check=True, capture_output=True)
    assert target[0] in (ROOT / ".ci" / "run").read_text().split()


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_generated_pages_are_up_to_date():
    for page, content in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert page.read_text("utf-8") == content, f"{page.name} is out of date. Run: python docs/generate.py"
