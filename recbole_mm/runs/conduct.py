"""The course of a run: one model, or a pilot and then the final model."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from recbole_mm.config.entry import restore_config, stored_settings
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.datasets.two_domains import Domains, open_dataset
from recbole_mm.errors import UserError
from recbole_mm.models.contract import Config
from recbole_mm.runs.stage import Elsewhere, check_unused, claimed, train_stage
from recbole_mm.training.logs import logging_run

logger = logging.getLogger(__name__)


def stages(settings: Config) -> tuple[str | None, str]:
    """The `holdout` of a run's pilot, if it has one, and that of its final model.

    A pilot chooses what needs validation for a model that trains on the validation split too: one that is deployed,
    and one that is tested on a log, whose test period is predicted from all events before it.
    """
    if settings["holdout"] == "none":
        needs_labels = settings["second_stage"] and settings["eval_step"]
        return None if settings["exact_epochs"] and not needs_labels else "valid", "none"
    if settings["holdout"] == "both" and settings["protocol"] == "time":
        return "both" if settings["eval_step"] else None, "test"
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
) -> dict[str, Any]:
    """Run `config` in a folder.

    With `resume`, go on from whatever the folder holds of the same run. With `test=False`, stop before the test split
    is touched and write no `result.json`; resuming later scores it. `datasets` has those already read, by `holdout`.
    """
    check_unused(output_dir, resume)
    if config["holdout"] == "test" and not (config.is_restored or "epochs" in config.given()):
        raise UserError("With holdout=test there is no validation to choose the number of epochs by, so set epochs.")
    (first, last), settings, datasets = stages(config), stored_settings(config), dict(datasets or {})
    final, stage = changed(config, {"holdout": last}), partial(train_stage, elsewhere=elsewhere)
    if first is None:
        return stage(final, settings, output_dir, resume, datasets.get(last), on_validation, test)
    with logging_run(config["state"]):
        logger.info("A pilot makes the choices that need validation, and the model is then trained on that too.")
        dataset = datasets.pop(first, None) or open_dataset(changed(config, {"holdout": first}))
    is_exact = last == "none" and config["exact_epochs"]
    if not (len(dataset.build()[1]) and config["eval_step"]):
        if is_exact:
            return stage(final, settings, output_dir, resume, datasets.get(last), on_validation, test)
        raise UserError("With holdout=none and no validation to choose the number of epochs by, set epochs.")
    own = settings | {"holdout": first}
    with claimed(config, output_dir, resume) as folder:
        pilot = stage(restore_config(own), own, folder.pilot, True, dataset, on_validation, test=False)
    del dataset
    if not test:
        return pilot | {"output_dir": str(folder.path)}
    if not is_exact:
        settings["epochs"] = own["epochs"]
        final = restore_config(settings | {"holdout": last, "epochs": pilot["best_epoch"]})
    return stage(final, settings, folder.path, True, datasets.get(last), pilot=pilot)
