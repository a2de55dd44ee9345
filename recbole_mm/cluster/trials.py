"""Running a search's trials on Ray Tune.

Tune schedules, and `Search` remembers. So resuming reads JSON, not the pickles of `Tuner.restore`.
"""

import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from recbole_mm.cluster.connection import Cluster, environment_with
from recbole_mm.cluster.worker import Worker
from recbole_mm.config.merging import Values, overridden
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.errors import OutOfMemory, UserError
from recbole_mm.tuning.progress import failure, progress
from recbole_mm.tuning.search import Search, Trial
from recbole_mm.tuning.shared import OF_CONTENT, Datasets

_REDUCTION = 3  # ASHA lets the best third go on, after grace_epochs and at each tripling of that
_RUNGS = 10  # such triplings, which is more than any run reaches
_BAYES_ROUNDS = 4  # TPE learns only from trials that have ended, so at most a quarter of all run at once

_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints even when it is told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial's last report has no epoch, so that ASHA ignores it
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Ctrl-C would look like the end of the search
    "TUNE_WARN_THRESHOLD_S": "60",
}


def _content(settings: Values) -> str:
    return repr([settings[name] for name in OF_CONTENT])


def _run_trial(config: dict[str, Any], worker: Worker, base: Values, datasets: dict[str, Domains]) -> dict[str, Any]:
    """Runs on a worker. Each report carries the whole `Trial`."""
    trial = config["trial"]
    settings, started = overridden(base, trial.params), perf_counter() - trial.seconds
    sign = 1 if settings["valid_metric_bigger"] else -1

    def state() -> dict[str, Any]:
        trial.seconds, trial.worker = perf_counter() - started, worker.describe()
        return {"trial": copy.deepcopy(trial)}

    def report(epoch_index: int, score: float) -> None:
        trial.epochs = epoch_index + 1
        if trial.valid_score is None or sign * score > sign * trial.valid_score:
            trial.valid_score, trial.best_epoch = score, trial.epochs
        trial.curve.append((trial.epochs, trial.valid_score))
        tune.report(state() | {"epoch": trial.epochs, "score": trial.valid_score})

    try:
        dataset, folder = datasets[_content(settings)], Path(config["folder"])
        result = worker.train(settings, {"both": dataset}, folder, on_validation=report, test=False)
        if result["best_valid_score"] is None:
            raise UserError("No epoch was validated. Set eval_step to 1 or more.")
    except Exception as error:
        is_lasting = isinstance(error, UserError) and not isinstance(error, OutOfMemory)
        trial.status, trial.error = "failed" if is_lasting else "crashed", failure(error)
    else:
        trial.status, trial.epochs, trial.best_epoch = "finished", len(result["epochs"]), result["best_epoch"]
        trial.valid_score, trial.valid_result = result["best_valid_score"], result["best_valid_result"]
    return state()


class _Proposer(Searcher):
    def __init__(self, search: Search) -> None:
        super().__init__()
        self.search = search

    def suggest(self, trial_id: str) -> dict[str, Any]:
        trial = self.search.next_trial()
        return {"trial": trial, "folder": str(self.search.run_folder(trial))}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Recorder` hears of it."""

    def save(self, checkpoint_path: str) -> None:
        """The search saves itself."""


class _Recorder(tune.Callback):
    def __init__(self, search: Search) -> None:
        self.search = search

    def _ours(self, trial: Any) -> Trial:
        return self.search.trials[trial.config["trial"].number - 1]

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
        vars(self._ours(trial)).update(vars(result["trial"]))
        self.search.save(self._ours(trial))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        ours = self._ours(trial)
        if ours.status == "unfinished":  # it did not end by itself, so ASHA has ended it
            ours.status = "stopped"
        self.search.end(ours)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        ours = self._ours(trial)
        ours.status, ours.error = "crashed", "Its worker died. It may have run out of memory."
        self.search.end(ours)


def _scheduler(search: Search) -> ASHAScheduler | None:
    """ASHA, told the curves of the trials that ended before an interruption, since it saves itself only as a pickle."""
    grace = search.plan.grace_epochs
    if not grace:
        return None
    mode = "max" if search.sign > 0 else "min"
    asha: Any = ASHAScheduler(
        time_attr="epoch",
        metric="score",
        mode=mode,
        max_t=grace * _REDUCTION**_RUNGS,
        grace_period=grace,
        reduction_factor=_REDUCTION,
        stop_last_trials=False,
    )
    for trial in search.trials:
        if trial.status in ("finished", "stopped"):
            asha.on_trial_add(None, earlier := SimpleNamespace(trial_id=trial.number))
            for epoch, score in trial.curve:
                asha.on_trial_result(None, earlier, {"epoch": epoch, "score": score})
    return asha


def _datasets(search: Search, datasets: Datasets) -> dict[str, Domains]:
    """The dataset under each choice of content that the space offers."""
    variants = [search.settings]
    for name, values in search.plan.space.ranges.items():
        if name in OF_CONTENT:
            variants = [overridden(variant, {name: value}) for variant in variants for value in values.options()]
    return {_content(variant): datasets.get(variant) for variant in variants}


def run_trials(search: Search, datasets: Datasets, cluster: Cluster) -> None:
    """Run the trials that remain."""
    settings, is_sequential = search.settings, search.plan.method == "bayes"
    most_at_once = max(1, search.remaining // _BAYES_ROUNDS) if is_sequential else search.remaining
    share = cluster.share(most_at_once, settings["use_gpu"])
    progress.info(
        "Tuning %s by %s search. Trials to run: %d, at once: %d, threads each: %d",
        *(settings["model"], search.plan.method, search.remaining, share.at_once, share.cpus),
    )
    worker = Worker.create(settings["model"], cluster.node_id, share)
    trainable = tune.with_parameters(_run_trial, worker=worker, base=settings, datasets=_datasets(search, datasets))
    # Tune keeps a worker, and so its imports, only if another trial is waiting.
    environment = _ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(share.at_once)}
    with TemporaryDirectory() as storage, environment_with(environment):
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": share.cpus, "gpu": share.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=_Proposer(search),
                scheduler=_scheduler(search),
                num_samples=search.remaining,
                max_concurrent_trials=share.at_once if is_sequential else None,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(storage_path=storage, verbose=0, callbacks=[_Recorder(search)]),
        ).fit()
    if search.remaining or any(trial.status == "unfinished" for trial in search.trials):
        raise UserError(f"Ray ended before the search did. Run it again with output_dir={search.folder} to go on.")
