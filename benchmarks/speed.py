"""Time an epoch, a full ranking and the kNN graphs, on real interactions with random features of given widths.

    python benchmarks/speed.py dataset/sports FREEDOM FREEDOM,--train_features=true GRCN stock-LightGCN

Each case is a model and any settings, joined by commas, and runs in a process of its own with an empty cache.
`stock-LightGCN` is the yardstick: RecBole's own model under RecBole's own `Trainer`.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import recbole_mm
from recbole_mm.cli.command import parse_settings


def with_random_features(source, root, widths):
    """Copy the interactions of a folder in MMRec's layout. Any other folder is used as it is."""
    inter = source / f"{source.name}.inter"
    if not inter.is_file():
        return source
    folder = root / source.name
    folder.mkdir()
    shutil.copyfile(inter, folder / inter.name)
    n_items = int(np.loadtxt(inter, skiprows=1, usecols=1).max()) + 1
    for name, width in zip(("image", "text"), widths, strict=True):
        np.save(folder / f"{name}_feat.npy", np.random.default_rng(0).standard_normal((n_items, width), np.float32))
    return folder


def time_ours(model, folder, settings):
    result = recbole_mm.run(model, folder.name, config_dict=settings, saved=False)
    seconds, after_warm_up = result["seconds"], len(result["seconds"]["valid_epochs"])
    return seconds["build"], statistics.median(seconds["train_epochs"][-after_warm_up:]), seconds["valid_epochs"][-1]


def time_stock(model, folder, settings):
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model

    from recbole_mm.bridge.config import Config

    config = Config(model, folder.name, config_dict=settings | {"epochs": 1})
    train, valid, _ = data_preparation(config, create_dataset(config))
    marks = [time.perf_counter()]
    trainer = Trainer(config, get_model(model)(config, train.dataset).to(config["device"]))
    marks.append(time.perf_counter())
    trainer.fit(train, saved=False, verbose=False)
    marks.append(time.perf_counter())
    trainer.evaluate(valid, load_best_model=False)
    return np.diff([*marks, time.perf_counter()])


def measure(case, folder, epochs):
    model, *words = case.split(",")
    settings = {"data_path": str(folder.parent), "epochs": epochs, "state": "error", "show_progress": False}
    timer = time_stock if model.startswith("stock-") else time_ours
    build, epoch, ranking = timer(model.removeprefix("stock-"), folder, settings | parse_settings(words))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"| {case} | {build:.1f} | {epoch:.2f} | {ranking:.2f} | {peak:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--widths", type=int, nargs=2, default=[4096, 384], help="of the image and text features")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return measure(arguments.cases[0], arguments.folder, arguments.epochs)
    print(
        "| Case | Features and graphs, s | Epoch, s | Ranking, s | Peak memory, GB |\n|---|---|---|---|---|", flush=True
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = with_random_features(arguments.folder, Path(scratch), arguments.widths)
        for number, case in enumerate(arguments.cases):
            command = [
                sys.executable,
                Path(__file__).resolve(),
                folder,
                case,
                f"--epochs={arguments.epochs}",
                "--child",
            ]
            subprocess.run(command, check=True, cwd=scratch, env=os.environ | {"RECBOLE_MM_CACHE": f"cache{number}"})
    return None


if __name__ == "__main__":
    main()
