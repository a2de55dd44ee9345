"""Time a search against the same runs in a row, and check that both give the same scores.

python benchmarks/tune.py --model=FREEDOM --dataset=ml-100k --trials=20 --epochs=10

ASHA is off, so both sides train the same epochs. The search's time includes starting and stopping Ray. The runs in a
row share this process, so they pay for no import, and each has all the cores. Other options are settings.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

sys.path.insert(0, str(Path(__file__).parents[1]))

import recbole_mm
from recbole_mm.cli.command import parse_settings


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--trials", type=int, default=20)
    arguments, rest = parser.parse_known_args()
    settings = parse_settings(rest) | {"state": "warning", "show_progress": False}
    recbole_mm.run(config_dict=settings | {"epochs": 1}, saved=False)  # imports, and fills the cache

    with TemporaryDirectory() as folder:
        start = perf_counter()
        outcome = recbole_mm.tune(config_dict=settings, num_samples=arguments.trials, grace_epochs=0, output_dir=folder)
        searched = perf_counter()
    trials = outcome["trials"]
    runs = [
        recbole_mm.run(config_dict=settings | {name: trial[name] for name in outcome["best_params"]}, saved=False)
        for trial in trials
    ]
    search, in_a_row = searched - start, perf_counter() - searched

    gap = max(abs(run["best_valid_score"] - trial["valid_score"]) for run, trial in zip(runs, trials, strict=True))
    print(f"{len(trials)} trials: {search:.1f} s; in a row: {in_a_row:.1f} s; ratio {search / in_a_row:.2f}")
    print(f"Largest difference in validation score: {gap:.2g}")


if __name__ == "__main__":
    main()
