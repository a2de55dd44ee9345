"""Kill one run at random moments, resume it each time, and compare its end with that of a run left alone.

python benchmarks/kills.py --model=FREEDOM --dataset=ml-100k --kills=20

The signals alternate between SIGKILL and Ctrl-C's SIGINT. Other options are settings of the run.
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import recbole_mm
from recbole_mm.cli.command import parse_settings
from recbole_mm.io.run_folder import is_unused


def go_on(folder, settings):
    with suppress(KeyboardInterrupt):
        if is_unused(folder):
            recbole_mm.run(config_dict=settings, output_dir=folder)
        else:
            recbole_mm.resume(folder)


def outcome(folder):
    result = json.loads((folder / "result.json").read_text())
    epochs = [(epoch["losses"], epoch.get("valid_score")) for epoch in result["epochs"]]
    with np.load(folder / "vectors.npz") as arrays:
        return result["test_result"], result["best_epoch"], epochs, {name: arrays[name].tobytes() for name in arrays}


def main():
    from recbole_mm.training import checkpoint

    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=20)
    arguments, rest = parser.parse_known_args()
    settings = {"use_gpu": False, "state": "ERROR", "show_progress": False} | parse_settings(rest)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["recbole_mm.workflows.resume", "torch._dynamo"])  # so no kill is spent on imports

    def launch(folder):
        process = context.Process(target=go_on, args=(folder, settings))
        process.start()
        return process

    with TemporaryDirectory() as scratch:
        whole, cut = Path(scratch, "whole"), Path(scratch, "cut")
        launch(whole).join()
        seconds = json.loads((whole / "result.json").read_text())["seconds"]
        training = sum(seconds["train_epochs"] + seconds["valid_epochs"])
        longest = seconds["load"] + seconds["build"] + 2 * training / arguments.kills
        reached = []
        for number in range(arguments.kills):
            process = launch(cut)
            process.join(random.uniform(0, longest))
            if not process.is_alive():
                sys.exit(f"The run ended with status {process.exitcode} before kill {number + 1}. Give it more epochs.")
            os.kill(process.pid, signal.SIGINT if number % 2 else signal.SIGKILL)
            process.join()
            saved = {name: checkpoint.load(cut / name) for name in ("best.pt", "last.pt") if (cut / name).exists()}
            reached.append(saved["last.pt"]["epoch"] + 1 if "last.pt" in saved else 0)
        launch(cut).join()
        expected = outcome(whole)
        print(f"Killed after the epochs {reached} of {len(expected[2])}.")
        if outcome(cut) != expected:
            sys.exit("The results differ.")
        print(f"Losses, validation scores, vectors and test result are equal: {expected[0]}")


if __name__ == "__main__":
    main()
