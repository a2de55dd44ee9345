"""The commands of the page on operating, against a real server."""

import re
import shlex
import subprocess
import time
from pathlib import Path

import pandas as pd
import planted
import pytest
from servers import ask, metrics, running, wait_for, wait_until

from recbole_mm import manage_runs
from recbole_mm.cli import main
from recbole_mm.io.run_folder import RunFolder

PAGE = (Path(__file__).parents[1] / "docs/operating.md").read_text("utf-8")
TOKEN = "sixteen-letters-or-more"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
PERSON = "u17"


def commands(heading):
    """The lines of each block of commands under a heading."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL)]


def execute(lines, name=""):
    for line in lines:
        program, *words = shlex.split(line.replace("NAME", name))
        if program != "recbole-mm":
            subprocess.run(line, shell=True, check=True)
        elif words[0].startswith("--"):
            assert main([*words, "--epochs=2"]) == 0
        else:
            assert main([*words, *(["--text_encoder=tfidf"] if words[0] == "prepare" else [])]) == 0


def night(log, lines):
    """Export, run the commands, and return the name of the new run."""
    log.to_csv("orders.csv", index=False)
    execute(lines)
    return manage_runs("live")[0].name


def files_that_name(person, folder):
    def content(path):
        return pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()

    word = re.compile(rf'(?:^|["\t,]){person}["\t,]'.encode(), re.MULTILINE)
    return [path for path in folder.rglob("*") if path.is_file() and word.search(content(path))]


@pytest.mark.skipif(not Path("/bin/sh").exists(), reason="the page is for a POSIX shell")
def test_the_page_on_operating_works_as_it_says(capsys, tmp_path):
    log = planted.log()
    planted.products().rename(columns={"sku": "item_id"}).to_csv("products.csv", index=False)
    first_night, nightly = commands("The nightly job")
    sunday = night(log[:-50], first_night)
    monday = night(log, nightly)
    assert sunday in RunFolder(f"live/{monday}").read_manifest()["update"]["earlier_run"]
    flags = re.findall(r"ExecStart=\S+ serve (.*)", PAGE)[0].split()
    with running(flags, RECBOLE_MM_TOKEN=TOKEN) as (port, _):
        answers = {user: ask(port, "recommend", {"user": user}, **BEARER)[1] for user in ("u1", PERSON)}
        assert answers["u1"]["run"] == monday

        tuesday = night(log[:1500], nightly)
        wait_for(port, run=monday, status="stale")
        assert metrics(port, **BEARER)[("stale",)] == 1
        look, accept = commands("A bad night")
        capsys.readouterr()
        execute(look)
        assert re.search(f"{tuesday} .* held back\n{monday} .* served\n", capsys.readouterr().out)
        execute(accept, tuesday)
        wait_for(port, run=tuesday, status="ok")

        roll_back, (pin, unpin) = commands("A way back")
        execute(roll_back)
        wait_for(port, run=monday, status="ok")
        execute([pin], tuesday)
        wait_for(port, run=tuesday, pinned=True)
        execute([unpin])
        wait_for(port, run=monday, pinned=False)

        shown = {name.removesuffix("_count") for name, *_ in metrics(port, **BEARER)}
        assert set(re.findall(r"`recbole_mm_(\w+)`", PAGE)) <= shown

        wait_until(lambda: len(Path("trace.jsonl").read_text().splitlines()) == 2)
        bought, now = answers["u1"]["items"][0]["item_id"], int(time.time())
        later = pd.DataFrame([("u1", bought, now + 60), ("u2", bought, now + 90_000)], columns=log.columns)
        later.to_csv("orders.csv", index=False)
        execute(*commands("What happened"))
        assert re.search(rf"{monday} +all +2 +2 +50.00% .* 5.00% ", capsys.readouterr().out)

        assert len(files_that_name(PERSON, tmp_path)) > 3
        retrain, delete = commands("Erasing a person")
        wait_for(port, run=night(log[log["user_id"] != PERSON], retrain))
        execute(delete)
        assert files_that_name(PERSON, tmp_path) == [] and files_that_name("u1", Path()) != []
        assert ask(port, "recommend", {"user": PERSON}, **BEARER)[1]["basis"] == "popular"
