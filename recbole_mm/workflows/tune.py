"""Search a model's settings on validation, and score the winner once on test."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recbole_mm.config.entry import UserConfig, restore_config, stored_settings
from recbole_mm.config.merging import overridden
from recbole_mm.errors import UserError
from recbole_mm.io.files import read_json
from recbole_mm.io.run_folder import RunFolder, fresh_folder, locked
from recbole_mm.runs.conduct import train
from recbole_mm.tuning.cluster import Cluster
from recbole_mm.tuning.jobs import Datasets, progress, showing_progress
from recbole_mm.tuning.options import SearchOptions
from recbole_mm.tuning.space import model_space, read_space
from recbole_mm.tuning.trials import Plan, Search, continued
from recbole_mm.tuning.winner import find_winner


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
            progress.info("Searching in %s. If interrupted, add --output_dir=%s to go on.", folder, folder)
            trials = Search(folder, *continued(folder, settings, plan, config.given(), options), datasets)
            winner = find_winner(trials, datasets, cluster)
            cluster.close()
            if winner is None:
                raise UserError(f"{trials.why_no_winner()} See {folder / 'trials.csv'}.")
            best = RunFolder(trials.promote(winner))
            if not best.result.is_file():
                chosen = overridden(trials.settings, winner.params)
                quiet = restore_config(chosen | {"state": "warning"})
                train(quiet, best.path, resume=True, datasets=datasets.of_stages(chosen))
    return {
        "best_params": winner.params,
        "best_trial": winner.number,
        "best": read_json(best.result) | {"output_dir": str(folder / best.path.name)},
        "trials": trials.table(),
        "output_dir": str(folder),
    }
