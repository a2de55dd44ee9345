"""Search a model's settings on validation, and score the winner once on test."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recbole_mm.bridge.config import Config, overridden, restore_config, stored_settings
from recbole_mm.data.files import read_json, write_yaml
from recbole_mm.data.run_folder import RunFolder, fresh_folder, locked
from recbole_mm.errors import UserError
from recbole_mm.workflows.cluster import Cluster
from recbole_mm.workflows.jobs import Datasets, progress, shortest_form, showing_progress
from recbole_mm.workflows.search_space import model_space, read_space
from recbole_mm.workflows.train import train
from recbole_mm.workflows.trials import Plan, Search, Trial


def tune(
    model: str | None = None,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    params_file: str | Path | None = None,
    search: str | None = None,
    num_samples: int | None = None,
    grace_epochs: int = 10,
    ray_address: str | None = None,
    cpus_per_trial: int | None = None,
    gpus_per_trial: float | None = None,
    output_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Tune on Ray, and return `best_params`, the `trials`, and as `best` the winner's `result.json`.

    A setting in `config_dict` is left out of the default space. An `output_dir` that holds the same search resumes it.
    """
    given = dict(config_dict or {})
    output_dir = given.pop("output_dir", output_dir)
    config = Config(model, dataset, config_file_list, given)
    space = read_space(Path(params_file), config, given) if params_file else model_space(config, given)
    if not space.ranges:
        raise UserError(f"{config['model']} has no setting left to tune. Name some in a params_file.")
    if "train_batch_size" in space.ranges and "max_steps_per_epoch" not in config.given():
        config["max_steps_per_epoch"] = None  # as when a batch size is set by hand
    plan = Plan.create(space, search, num_samples, grace_epochs)
    settings, datasets = stored_settings(config), Datasets()
    with showing_progress(config["state"]), Cluster(ray_address, cpus_per_trial, gpus_per_trial) as cluster:
        datasets.get(settings, config)  # bad data should leave no folder behind
        folder = Path(
            output_dir
            or fresh_folder(config["checkpoint_dir"], f"tune-{config['model']}-{Path(config['data_path']).name}")
        )
        with locked(folder):
            progress.info("Searching in %s. If interrupted, add --output_dir=%s to go on.", folder, folder)
            trials = Search(folder, settings, plan, datasets)
            winner = find_winner(trials, datasets, cluster)
            cluster.close()
            if winner is None:
                raise UserError(f"{trials.why_no_winner()} See {folder / 'trials.csv'}.")
            best = RunFolder(trials.promote(winner))
            if not best.result.is_file():
                chosen = overridden(settings, winner.params)
                quiet = restore_config(chosen | {"state": "warning"})
                train(quiet, best.path, resume=True, dataset=datasets.get(chosen))
    return {
        "best_params": winner.params,
        "best_trial": winner.number,
        "best": read_json(best.result) | {"output_dir": str(folder / best.path.name)},
        "trials": trials.table(),
        "output_dir": str(folder),
    }


def find_winner(search: Search, datasets: Datasets, cluster: Cluster) -> Trial | None:
    """Run what remains of a search, and write `trials.csv` and `best.yaml`. None if every trial failed."""
    before = None if search.remaining else search.leader()
    if search.remaining:
        cluster.connect()
        from recbole_mm.workflows.ray_search import run_trials

        run_trials(search, datasets, cluster)
    search.write_table()
    winner, path = search.leader(), search.folder / "best.yaml"
    if winner and (winner is not before or not path.exists()):
        write_yaml(path, shortest_form(overridden(search.settings, winner.params), kept=winner.params))
    return winner
