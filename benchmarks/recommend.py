"""Time recommendations from a run folder against RecBole's `full_sort_topk`.

python benchmarks/recommend.py RUN

The run's dataset must still be in place, because RecBole's route reads it.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

ROOT = Path(__file__).parents[1]
K = 20
sys.path.insert(0, str(ROOT))

import recbole_mm  # noqa: E402


def timed(function, *arguments, **options):
    start = perf_counter()
    result = function(*arguments, **options)
    return perf_counter() - start, result


def one_user(function, users):
    return 1000 * statistics.median(timed(function, user)[0] for user in users[:: max(1, len(users) // 300)])


def ours(run):
    start = perf_counter()
    recommender_class = recbole_mm.Recommender
    imported = perf_counter() - start
    load, recommender = timed(recommender_class, run)
    return {
        "import, s": imported,
        "load, s": load,
        "all users, s": timed(recommender.recommend, k=K)[0],
        "one user, ms": one_user(lambda user: recommender.recommend(user, K).to_dict(), recommender.user_ids),
    }


def stock(run):
    """The calls of the case study in RecBole's docs, with all users in `uid_series`."""
    start = perf_counter()
    from recbole.quick_start import load_data_and_model
    from recbole.utils.case_study import full_sort_topk

    imported = perf_counter() - start
    load, (config, model, dataset, _, _, test_data) = timed(load_data_and_model, str(run / "best.pt"))
    users = dataset.id2token(dataset.uid_field, test_data.uid_list).tolist()

    def top(tokens):
        series = dataset.token2id(dataset.uid_field, tokens)
        _, items = full_sort_topk(series, model, test_data, k=K, device=config["device"])
        return dataset.id2token(dataset.iid_field, items.cpu())

    return {
        "import, s": imported,
        "load, s": load,
        "all users, s": timed(top, users)[0],
        "all users, 256 a call, s": timed(lambda: [top(users[n : n + 256]) for n in range(0, len(users), 256)])[0],
        "one user, ms": one_user(lambda user: top([user]), users),
    }


def output_of(*command):
    return subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="fresh processes, of which the median counts")
    parser.add_argument("--side", choices=("ours", "stock"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps({"ours": ours, "stock": stock}[arguments.side](arguments.run)))
        return
    repeats = range(arguments.repeats)
    for side in ("ours", "stock"):
        trials = [json.loads(output_of(__file__, arguments.run, f"--side={side}")) for _ in repeats]
        for name in trials[0]:
            print(f"{side}: {name}: {statistics.median(trial[name] for trial in trials):.3f}")
    user = recbole_mm.Recommender(arguments.run).user_ids[0]
    command = [ROOT / "run_recbole_mm.py", "recommend", f"--run={arguments.run}", f"--k={K}"]
    with TemporaryDirectory() as scratch:
        for option in (f"--users={user}", *(f"--output={scratch}/all.{end}" for end in ("csv", "parquet", "jsonl"))):
            seconds = statistics.median(timed(output_of, *command, option)[0] for _ in repeats)
            print(f"command line: {option.replace(scratch + '/', '')}, s: {seconds:.2f}")


if __name__ == "__main__":
    main()
