"""The course of a run: one model, a pilot and then the final model, or an update of an earlier run."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from recbole_mm.config.entry import restore_config, stored_settings
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.datasets.two_domains import Domains, open_dataset
from recbole_mm.errors import UserError
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Config
from recbole_mm.runs.folders import check_unused, claimed
from recbole_mm.runs.one_model import Elsewhere, Result, Task, train_model
from recbole_mm.runs.update import Update
from recbole_mm.training.logs import logging_run

logger = logging.getLogger(__name__)


def holdouts(settings: Config) -> tuple[str | None, str]:
    """The `holdout` of a run's pilot, or None if it has none, and that of its final model.

    A pilot chooses what needs validation for a model that trains on the validation split too: one that is deployed,
    and one that is tested on a log, whose test period is predicted from all events before it.
    """
    validates = settings["eval_step"] != 0
    if settings["holdout"] == "none":
        needs_pilot = not settings["exact_epochs"] or (settings["second_stage"] and validates)
        return "valid" if needs_pilot else None, "none"
    if settings["holdout"] == "both" and settings["protocol"] == "time":
        return "both" if validates else None, "test"
    return None, settings["holdout"]


def train(
    config: RunConfig,
    output_dir: str | Path | None,
    *,
    resume: bool = False,
    datasets: Mapping[str, Domains] | None = None,
    on_validation: Callable[[int, float], None] | None = None,
    test: bool = True,
    elsewhere: Elsewhere | None = None,
    from_run: str | Path | None = None,
) -> Result:
    """Run `config` in a folder.

    With `resume`, go on from whatever the folder holds of the same run. With `test=False`, stop before the test split
    is touched and write no `result.json`; resuming later scores it. `datasets` has those already read, by `holdout`.
    """
    check_unused(output_dir, resume)
    if config["holdout"] == "test" and not (config.is_restored or "epochs" in config.given()):
        raise UserError("With holdout=test there is no validation to choose the number of epochs by, so set epochs.")
    (of_pilot, of_final), datasets = holdouts(config), dict(datasets or {})
    final = Task(
        changed(config, {"holdout": of_final}),
        stored_settings(config),
        output_dir,
        resume,
        datasets.get(of_final),
        on_validation,
        elsewhere,
        is_final=test,
    )
    if resume and output_dir and (update := Update.recorded_in(RunFolder(output_dir))):
        return train_model(replace(final, update=update))
    if from_run:
        with logging_run(config["state"]):
            final = replace(final, dataset=open_dataset(final.config))
            update = Update.of(from_run, final.config, final.dataset)
        if update:
            settings = final.settings | update.settings()
            return train_model(replace(final, config=restore_config(settings), settings=settings, update=update))
    if of_pilot is None:
        return train_model(final)
    with logging_run(config["state"]):
        datasets[of_pilot] = datasets.get(of_pilot) or open_dataset(changed(config, {"holdout": of_pilot}))
    return _with_pilot(final, of_pilot, datasets)


def _with_pilot(final: Task, holdout: str, datasets: dict[str, Domains]) -> Result:
    """The pilot's dataset is taken out of `datasets`, so that its memory is free for the final model."""
    config = final.config
    has_exact_epochs = config["holdout"] == "none" and config["exact_epochs"]
    if config["eval_step"] == 0 or not len(datasets[holdout].build()[1]):
        if has_exact_epochs:
            return train_model(final)
        raise UserError("With holdout=none and no validation to choose the number of epochs by, set epochs.")

    settings = final.settings | {"holdout": holdout}
    with claimed(config, final.output_dir, final.resume) as folder:
        _say(config, "Step 1 of 2: a trial on part of the data, to learn from the rest what works.")
        trial = replace(final, config=restore_config(settings), settings=settings, output_dir=folder.pilot, resume=True)
        pilot = train_model(replace(trial, dataset=datasets.pop(holdout), is_final=False))
    if not final.is_final:
        return pilot | {"output_dir": str(folder.path)}

    # Training has written into `settings` what it chose for the pilot's data, so the final model gets the same.
    whole_run = settings | {"holdout": final.settings["holdout"]}
    if has_exact_epochs:
        whole_run["epochs"] = final.settings["epochs"] or settings["epochs"]
    epochs = whole_run["epochs"] if has_exact_epochs else pilot["best_epoch"]
    _say(config, f"Step 2 of 2: training on all {'the data' if config['holdout'] == 'none' else 'before the test'}.")
    config = restore_config(whole_run | {"holdout": config["holdout"], "epochs": epochs})
    final = replace(final, config=config, settings=whole_run, output_dir=folder.path, resume=True)
    return train_model(replace(final, on_validation=None, pilot=pilot))


def _say(config: RunConfig, message: str) -> None:
    with logging_run(config["state"]):
        logger.info(message)
