"""Search a model's settings on validation, and score the winner once on test."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recbole_mm.cluster.connection import Cluster
from recbole_mm.cluster.search import find_winner
from recbole_mm.config.entry import UserConfig, restore_config, stored_settings
from recbole_mm.config.merging import overridden
from recbole_mm.errors import UserError
from recbole_mm.io.files import read_json
from recbole_mm.io.run_folder import RunFolder, fresh_folder, locked
from recbole_mm.runs.conduct import train
from recbole_mm.tuning.earlier import earlier_winner, is_of_another_release
from recbole_mm.tuning.options import SearchOptions
from recbole_mm.tuning.progress import progress, showing_progress
from recbole_mm.tuning.search import Plan, Search, Trial, stored_trials, trial_table
from recbole_mm.tuning.shared import Datasets
from recbole_mm.tuning.space import model_space, read_space


def tune(
    model: str | None = None,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    params_file: str | Path | None = None,
    output_dir: str | Path | None = None,
    **search_options: Any,
) -> dict[str, Any]:
    """Tune on Ray, and return `best_params`, the `trials`, and as `best` the winner's `result.json`.

    A setting in `config_dict` is left out of the default space. An `output_dir` that holds the same search resumes it.
    The further keywords are those of `SearchOptions`.
    """
    given = dict(config_dict or {})
    output_dir = given.pop("output_dir", output_dir)
    options, config = SearchOptions(**search_options), UserConfig(model, dataset, config_file_list, given)
    space = read_space(Path(params_file), config, given) if params_file else model_space(config, given)
    if not space.ranges:
        raise UserError(f"{config['model']} has no setting left to tune. Name some in a params_file.")
    if "train_batch_size" in space.ranges and "max_steps_per_epoch" not in config.given():
        config["max_steps_per_epoch"] = None  # as when a batch size is set by hand
    plan = Plan.create(space, options)
    settings, datasets = stored_settings(config), Datasets()
    with showing_progress(config["state"]), Cluster(options) as cluster:
        datasets.get(settings, config)  # bad data should leave no folder behind
        folder = Path(
            output_dir
            or fresh_folder(config["checkpoint_dir"], f"tune-{config['model']}-{Path(config['data_path']).name}")
        )
        with locked(folder):
            if is_of_another_release(folder):
                identity, own_space = Search.identity(settings, plan, datasets), space if params_file else None
                winner = earlier_winner(folder, identity, config.given(), own_space, options.num_samples)
            else:
                progress.info("Searching in %s. If interrupted, add --output_dir=%s to go on.", folder, folder)
                winner = _tested_winner(Search(folder, settings, plan, datasets), datasets, cluster)
    best = RunFolder(folder / "best")
    return {
        "best_params": winner.params,
        "best_trial": winner.number,
        "best": read_json(best.result) | {"output_dir": str(best.path)},
        "trials": trial_table(stored_trials(folder)),
        "output_dir": str(folder),
    }


def _tested_winner(search: Search, datasets: Datasets, cluster: Cluster) -> Trial:
    """Run what remains of the search, and score its winner on test in the folder `best`."""
    winner = find_winner(search, datasets, cluster)
    cluster.close()
    if winner is None:
        raise UserError(f"{search.why_no_winner()} See {search.folder / 'trials.csv'}.")
    best = RunFolder(search.promote(winner))
    if not best.result.is_file():
        chosen = overridden(search.settings, winner.params)
        quiet = restore_config(chosen | {"state": "warning"})
        train(quiet, best.path, resume=True, datasets=datasets.by_holdout(chosen))
    return winner
