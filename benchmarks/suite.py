"""Time the models through each interface, and the other commands, with their peak memory.

    python benchmarks/suite.py --sports=dataset/sports
    python benchmarks/suite.py --datasets ml-100k wide --models FREEDOM GRCN,--n_routing=0 LightGCN --doors cli stock

A model may carry settings, joined by commas. `stock` is RecBole's own `Trainer` and, for its own models, its own class.
Each case runs in a process of its own. A dataset's cases share a cache, so the first to need a kNN graph builds it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import recbole_mm  # noqa: E402
from recbole_mm.cli.command import parse_settings  # noqa: E402
from recbole_mm.io.shipped import shipped_models  # noqa: E402

DOORS = ("cli", "api", "stock", "commands")
DATASETS = ("ml-100k", "sports", "sports-narrow", "sports-x10", "dense-users", "hubs", "wide")
PROGRAM, CHILD = [ROOT / "run_recbole_mm.py"], [Path(__file__).resolve(), "--child"]
NEED_ORDER = ("RecentlyTaken", "WhatFollows", "SASRec", "BSARec")  # which these datasets lack
MAX_STOCK_USERS = 100_000  # RecBole ranks one user at a time, which beyond this takes a quarter of an hour


def through_stock(settings):
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model

    def lap():
        marks.append(time.perf_counter())
        return marks[-1] - marks[-2]

    folder, marks = Path(settings.pop("output_dir")), [time.perf_counter()]
    from recbole_mm.config.entry import UserConfig

    config = UserConfig(config_dict=settings)
    train, valid, _ = data_preparation(config, create_dataset(config))
    seconds = {"load": lap()}
    trainer = Trainer(config, get_model(config["model"])(config, train.dataset).to(config["device"]))
    seconds["build"] = lap()
    trainer.fit(train, saved=False, verbose=False)
    seconds |= {"train_epochs": [lap() / config["epochs"]], "valid_epochs": []}
    if train.dataset.user_num <= MAX_STOCK_USERS:
        trainer.evaluate(valid, load_best_model=False)
        seconds["valid_epochs"].append(lap())
    folder.mkdir()
    (folder / "result.json").write_text(json.dumps({"seconds": seconds}))


def child(door, *words):
    if door == "write":
        import shapes

        shapes.write(words[0], Path("data"), Path(words[1]))
    elif door == "api":
        recbole_mm.run(config_dict=parse_settings(words))
    else:
        through_stock(parse_settings(words))


def timed(words):
    """The seconds and the peak GB of a Python process. Of a process with children, the peak is the largest one's."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *words], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            print(f"Failed: {' '.join(map(str, words))}\n{output.read()[-2000:]}", file=sys.stderr)
            return None
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def report(dataset, work, door, words, run=None):
    cells = ["failed", *[""] * 5]
    if measured := timed(words):
        parts = [None] * 4
        if run:
            seconds = json.loads((run / "result.json").read_text())["seconds"]
            parts = [seconds["load"], seconds["build"]]
            parts += [min(seconds[key], default=None) for key in ("train_epochs", "valid_epochs")]
        numbers = measured[0], *parts, measured[1]
        cells = ["" if number is None else f"{number:.{2 if number < 10 else 0}f}" for number in numbers]
    print(f"| {' | '.join([dataset, work, door, *cells])} |", flush=True)


def time_model(dataset, case, door, common):
    model, *words = case.split(",")
    name, run = dataset, Path(f"{dataset}-{case}-{door}")
    if model in ("CMF", "EMCDR", "BiTGCF", "CDRIB", "DisenCDR"):
        name = "ml-100k-genres" if dataset == "ml-100k" else f"{dataset}_odd"
        words += ["--warmup_epochs=0"] * (model == "DisenCDR")
    words = [f"--model={model}", f"--dataset={name}", f"--output_dir={run}", *common, *words]
    report(dataset, case, door, [*(PROGRAM if door == "cli" else [*CHILD, door]), *words], run)


def time_commands(dataset, common):
    run, chosen = Path(f"{dataset}-FREEDOM-cli"), [f"--dataset={dataset}", *common]
    if not run.exists():
        time_model(dataset, "FREEDOM", "cli", common)
    table = Path("data", dataset, f"{dataset}.inter")
    if dataset == "ml-100k":
        from importlib.util import find_spec

        table = Path(find_spec("recbole").origin).parent / "dataset_example" / table.relative_to("data")
    commands = {
        "prepare": [f"--interactions={table}", f"--dataset=prepared-{dataset}", "--data_path=data"],
        "evaluate": [f"--run={run}"],
        "recommend": [f"--run={run}", "--k=20", f"--output={dataset}.parquet"],
        "tune": ["--model=FREEDOM", "--num_samples=2", *chosen],
        "compare": ["--models=BPR,FREEDOM", "--seeds=1", *chosen],
    }
    for command, words in commands.items():
        report(dataset, f"`{command}`", "cli", [*PROGRAM, command, *words])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sports", type=Path, default="dataset/sports", help="the folder of Amazon Sports")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--models", nargs="*", default=[name for name in shipped_models() if name not in NEED_ORDER])
    parser.add_argument("--doors", nargs="+", choices=DOORS, default=DOORS)
    parser.add_argument("--epochs", type=int, default=2, help="of which the faster one is reported")
    arguments = parser.parse_args()
    sports, common = arguments.sports.resolve(), ["--data_path=data", f"--epochs={arguments.epochs}"]
    print("| Data | Work | Through | In all, s | Load | Build | Epoch | Validation | Peak, GB |\n" + "|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("data").mkdir()
        report("", "`--help`", "cli", [*PROGRAM, "--help"])
        for dataset in arguments.datasets:
            os.environ["RECBOLE_MM_CACHE"] = str(Path(f"cache-{dataset}").resolve())
            if dataset != "ml-100k" and not timed([*CHILD, "write", dataset, sports]):
                continue
            for case in arguments.models:
                for door in (door for door in arguments.doors if door != "commands"):
                    time_model(dataset, case, door, common)
            if "commands" in arguments.doors:
                time_commands(dataset, common)


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
