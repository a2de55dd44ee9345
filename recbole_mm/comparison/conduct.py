"""The course of a comparison: check everything, tune, train, and report."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from recbole_mm.cluster.connection import Cluster
from recbole_mm.cluster.search import find_winner
from recbole_mm.comparison.batch import Job, folder_name, jobs_of, train_all
from recbole_mm.comparison.entries import Entry, list_entries
from recbole_mm.comparison.experiment import Experiment
from recbole_mm.comparison.finished import read_run
from recbole_mm.comparison.rehearsal import rehearse
from recbole_mm.comparison.report.writing import write_report
from recbole_mm.comparison.studies import Change, changes_of
from recbole_mm.config.merging import merged, overridden
from recbole_mm.errors import UserError, listing
from recbole_mm.io.cache import digest
from recbole_mm.io.results import MAIN_STUDY
from recbole_mm.io.run_folder import RunFolder, fresh_folder, locked
from recbole_mm.tuning.options import SearchOptions
from recbole_mm.tuning.progress import in_words, progress, showing_progress
from recbole_mm.tuning.search import Plan, Search, claim
from recbole_mm.tuning.shared import Datasets
from recbole_mm.tuning.space import model_space


@dataclass(frozen=True)
class _Contender:
    """A model on one dataset, with all that is to be done with it."""

    entry: Entry
    search: Plan | None
    changes: list[Change]  # one for each of its runs


class Comparison:
    """Making one checks all settings and reads all data. `conduct` does the rest."""

    def __init__(self, experiment: Experiment, options: SearchOptions, cluster: Cluster) -> None:
        self.experiment, self.options, self.cluster = experiment, options, cluster
        self.datasets = Datasets()
        self.contenders = [self._contender(entry) for entry in self._entries()]
        self.failures: dict[str, str] = {}

    def _entries(self) -> list[Entry]:
        experiment, entries = self.experiment, []
        for name, own in (experiment.datasets or {"": {}}).items():  # without a name, a config file has it
            given = merged(experiment.settings, own)
            found = list_entries(name or None, experiment.models, experiment.config_files, given, self.datasets)
            labels, reference = list(dict.fromkeys(entry.label for entry in found)), experiment.reference
            if reference and reference not in labels and f"{reference} (joined)" not in labels:
                raise UserError(f"reference={reference!r}: name one of {listing(labels, 30)}.")
            entries += found
        return entries

    def _contender(self, entry: Entry) -> _Contender:
        search = None
        if self.options.num_samples is not None:
            search = Plan.create(model_space(entry.config, entry.fixed), self.options)
        return _Contender(entry, search, changes_of(entry, self.experiment, self.datasets))

    def conduct(self) -> dict[str, Any]:
        first = self.contenders[0].entry
        self._rehearse()
        name = f"compare-{Path(first.dataset).name}"
        folder = self.experiment.output_dir or fresh_folder(first.config["checkpoint_dir"], name)
        with locked(folder), showing_progress(first.settings["state"]):
            claim(folder / "comparison.json", {})
            self._check_same_dataset(folder)
            progress.info("Comparing in %s. If interrupted, add --output_dir=%s to go on.", folder, folder)
            jobs = [job for contender in self.contenders for job in self._jobs(contender, folder)]
            uses_ray = self.options.ray_address or self.cluster.is_connected
            self.failures |= train_all(jobs, self.datasets, self.cluster if uses_ray else None)
            self.cluster.close()
            runs = [read_run(job, self.datasets) for job in jobs if job.is_complete]
            if not any(run.study == MAIN_STUDY for run in runs):
                title, cause = next(iter(self.failures.items()))
                raise UserError(f"Every run failed. {title}: {cause}")
            report = write_report(folder, runs, self.failures, self.experiment.reference)
        return report | {"failures": self.failures, "output_dir": str(folder)}

    def _has_run(self, entry: Entry) -> bool:
        folder = self.experiment.output_dir
        return folder is not None and any(
            job.is_complete for job in jobs_of(entry, self.experiment, folder, self.datasets)
        )

    def _rehearse(self) -> None:
        """Meet every refusal now, and not after hours of training other models."""
        entries = [change.of(contender.entry) for contender in self.contenders for change in contender.changes]
        distinct = {digest(entry.settings): entry for entry in entries}
        for entry in distinct.values():
            if not self._has_run(entry):
                try:
                    rehearse(entry.settings, self.datasets, trains_here=self.cluster.is_private)
                except UserError as error:
                    raise type(error)(f"{entry.title} cannot run on {entry.dataset}. {error}") from error

    def _check_same_dataset(self, folder: Path) -> None:
        """Datasets may change, move or be added, but other ones would overwrite the first ones' table."""
        manifests = [RunFolder(path.parent).read_manifest() for path in folder.glob("runs/*/run.json")]
        if manifests and not any(map(self._is_on_our_data, manifests)):
            other = Path(manifests[0]["settings"]["data_path"], manifests[0]["dataset"])
            raise UserError(f"{folder} holds a comparison on another dataset, {other}. Name another output_dir.")

    def _is_on_our_data(self, manifest: dict[str, Any]) -> bool:
        """Whether a run's dataset has the name of one of ours, and either its place or its content."""
        for settings in (contender.entry.settings for contender in self.contenders):
            if manifest["dataset"] != settings["dataset"]:
                continue
            if manifest["settings"]["data_path"] == settings["data_path"]:
                return True
            if manifest["fingerprint"]["interactions"] == self.datasets.get(settings).fingerprint():
                return True
        return False

    def _jobs(self, contender: _Contender, folder: Path) -> Iterator[Job]:
        """Tune the model, and yield the runs that start from its tuned settings."""
        if entry := self._tuned(contender.entry, contender.search, folder):
            for change in contender.changes:
                yield from jobs_of(change.of(entry), self.experiment, folder, self.datasets)

    def _tuned(self, entry: Entry, plan: Plan | None, folder: Path) -> Entry | None:
        """The entry with the settings that win on validation, or None if all its trials fail."""
        if plan is None or not plan.space.ranges:
            return entry
        identity = Search.identity(entry.settings, plan, self.datasets) | {"trials": plan.n_trials}
        path = folder / "tuning" / folder_name(entry.title, identity)
        with locked(path):
            search = Search(path, entry.settings, plan, self.datasets)
            winner = find_winner(search, self.datasets, self.cluster)
        if winner is None:
            self.failures[f"{entry.title}, tuning"] = search.why_no_winner()
            return None
        progress.info("%s: chose %s", entry.title, in_words(winner.params))
        return replace(entry, settings=overridden(entry.settings, winner.params), tuned_by=plan)
