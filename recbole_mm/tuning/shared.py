"""What the runs of a search or a comparison share: their datasets, and what identifies a run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from recbole_mm.config import registry
from recbole_mm.config.entry import UserConfig, restore_config, stored_settings
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values
from recbole_mm.config.tunable import PATHS, essential, tunable_names
from recbole_mm.datasets.two_domains import Domains, open_dataset
from recbole_mm.errors import UserError
from recbole_mm.io.cache import digest
from recbole_mm.runs.conduct import holdouts
from recbole_mm.training.logs import silenced
from recbole_mm.tuning.source import source_digest

OF_CONTENT = ("modalities", "shuffle_modalities", "missing_modalities")  # the tunable settings that a dataset reads


def data_settings(settings: Values) -> Values:
    """The settings that decide the split and how it is scored."""
    others = {"model", *tunable_names(settings["model"])}
    return {name: value for name, value in essential(settings).items() if name not in others}


def shortest_form(settings: Values, kept: Iterable[str] = ()) -> Values:
    """The model, the dataset, the `kept` settings, and as few others as give the same run."""
    is_bundled = Path(settings["data_path"]).is_relative_to(registry.RECBOLE)  # that path differs between machines
    paths = [name for name in PATHS if settings[name] and not (name == "data_path" and is_bundled)]
    short = {name: settings[name] for name in ("model", "dataset", *paths, *kept)}
    with silenced():
        while True:  # one setting can change another's default
            implied = stored_settings(UserConfig(config_dict=short))
            missing = {
                name: value
                for name, value in essential(settings).items()
                if name not in short and value != implied.get(name)
            }
            if not missing:
                return short
            short |= missing


class Datasets:
    """Reads and splits a dataset once for all the runs that can share it."""

    def __init__(self) -> None:
        self._read: dict[str, Domains] = {}

    def get(self, settings: Values, config: RunConfig | None = None) -> Domains:
        """`config` is the user's own form of `settings`, with which the reading reports what it leaves unused."""
        if config and config["holdout"] != "both":
            raise UserError("Settings eval_args and holdout must leave a validation split and a test split.")
        model = registry.model_class(settings["model"])
        content = [settings[name] for name in OF_CONTENT] if model.takes_content else None
        key = digest(data_settings(settings), content, model.is_cross_domain)
        if key not in self._read:
            dataset = open_dataset(config or restore_config(settings))
            if settings["holdout"] == "both" and not all(map(len, dataset.build())):
                raise UserError("Settings eval_args and holdout must leave a validation split and a test split.")
            for part in dataset.domains.values():  # read now what a worker on another node would need files for
                part.seen()
                part.for_serving()
            self._read[key] = dataset
        if content:
            self._read[key].modalities()
        return self._read[key]

    def by_holdout(self, settings: Values) -> dict[str, Domains]:
        """All that a run reads, by `holdout`, so that it needs no file."""
        return {holdout: self.get(settings | {"holdout": holdout}) for holdout in holdouts(settings) if holdout}

    def identity(self, settings: Values) -> dict[str, Any]:
        """All that decides the result of a run."""
        dataset = self.get(settings)
        modalities = dataset.modalities() if registry.model_class(settings["model"]).takes_content else {}
        data = digest(dataset.fingerprint(), {name: modality.fingerprint for name, modality in modalities.items()})
        return essential(settings) | {"the data": data, "the code": source_digest(settings["model"])}
