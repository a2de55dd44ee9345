"""A training as something to hand to a worker, which needs neither the dataset's files nor the output folder."""

import logging
import os
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from recbole_mm.config import model_files, registry
from recbole_mm.config.entry import UserConfig, restore_config, stored_settings
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values
from recbole_mm.config.tunable import PATHS, essential, tunable_names
from recbole_mm.datasets.two_domains import Domains, open_dataset
from recbole_mm.errors import UserError
from recbole_mm.io.cache import digest
from recbole_mm.models.contract import Model
from recbole_mm.runs.conduct import stages, train
from recbole_mm.runs.source import source_digest
from recbole_mm.training.logs import silenced
from recbole_mm.tuning.cluster import Share, on_node

OF_CONTENT = ("modalities", "shuffle_modalities", "missing_modalities")  # the tunable settings that a dataset reads

progress = logging.getLogger("recbole_mm.progress")


@contextmanager
def showing_progress(level: str) -> Iterator[None]:
    """Show the lines about a whole search or comparison, and keep them out of the logs of its runs."""
    console = logging.StreamHandler(sys.stderr)
    progress.propagate = False
    progress.setLevel(level.upper())
    progress.addHandler(console)
    try:
        yield
    finally:
        progress.removeHandler(console)


def data_settings(settings: Values) -> Values:
    """The settings that decide the split and how it is scored."""
    others = {"model", *tunable_names(settings["model"])}
    return {name: value for name, value in essential(settings).items() if name not in others}


def shortest_form(settings: Values, kept: Iterable[str] = ()) -> Values:
    """The model, the dataset, the `kept` settings, and as few others as give the same run."""
    is_bundled = Path(settings["data_path"]).is_relative_to(registry.RECBOLE)
    short = {
        name: settings[name]
        for name in ("model", "dataset", *PATHS[is_bundled:], *kept)
        if settings[name] or name in kept
    }
    with silenced():
        while True:  # one setting can change another's default
            implied = stored_settings(UserConfig(config_dict=short))
            others = {k: v for k, v in essential(settings).items() if k not in short and v != implied.get(k)}
            if not others:
                return short
            short |= others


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
            for part in dataset.domains.values():
                part.seen()
                part.for_serving()
            self._read[key] = dataset
        if content:
            self._read[key].modalities()
        return self._read[key]

    def of_stages(self, settings: Values) -> dict[str, Domains]:
        """All that a run reads, by `holdout`, so that it needs no file."""
        return {holdout: self.get(settings | {"holdout": holdout}) for holdout in stages(settings) if holdout}

    def identity(self, settings: Values) -> dict[str, Any]:
        """All that decides the result of a run."""
        dataset = self.get(settings)
        modalities = dataset.modalities() if registry.model_class(settings["model"]).takes_content else {}
        data = digest(dataset.fingerprint(), {name: modality.fingerprint for name, modality in modalities.items()})
        return essential(settings) | {"the data": data, "the code": source_digest(settings["model"])}


def failure(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text}"


def _receive(folder: Path, files: dict[str, bytes]) -> None:
    """Put a run folder in place, whole or not at all."""
    incoming = folder.with_name(f".incoming-{folder.name}")
    shutil.rmtree(incoming, ignore_errors=True)
    for name, content in files.items():
        (incoming / name).parent.mkdir(parents=True, exist_ok=True)
        (incoming / name).write_bytes(content)
    shutil.rmtree(folder, ignore_errors=True)
    incoming.rename(folder)


@dataclass(frozen=True)
class Worker:
    """Trains one model's runs within a Ray task or trial."""

    home: str  # the node that has the output folder
    share: Share
    own: tuple[type[Model], Values] | None  # a model that the user may have registered, with its defaults

    @classmethod
    def create(cls, model: str, home: str, share: Share) -> "Worker":
        from ray import cloudpickle

        for module in model_files.modules():
            cloudpickle.register_pickle_by_value(module)
        own = (registry.model_class(model), registry.defaults(model)) if registry.is_ours(model) else None
        return cls(home, share, own)

    def configured(self, settings: Values, datasets: Iterable[Domains]) -> RunConfig:
        """Make this process ready, and return the config for it."""
        torch.set_num_threads(self.share.cpus)
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is Ray's shared memory
        if self.own:
            registry.add(*self.own)
        # Ray shows a worker only the GPU that it was given.
        config = restore_config(settings | {"gpu_id": 0, "use_gpu": self.share.gpus > 0})
        for part in (part for dataset in datasets for part in dataset.domains.values()):
            part.config["device"] = config["device"]
        return config

    def train(self, settings: Values, datasets: Mapping[str, Domains], folder: Path, **options: Any) -> dict[str, Any]:
        import ray

        config = self.configured(settings, datasets.values())
        with TemporaryDirectory() as scratch:
            if ray.get_runtime_context().get_node_id() == self.home:
                return train(config, folder, resume=True, datasets=datasets, **options)
            here = Path(scratch, "run")
            result = train(config, here, datasets=datasets, **options)
            files = {path.relative_to(here).as_posix(): path.read_bytes() for path in here.rglob("*") if path.is_file()}
            ray.get(on_node(self.home, _receive).remote(folder, files))
            return result

    def describe(self) -> str:
        import ray

        gpus = f", GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}" if self.share.gpus else ""
        return f"node {ray.get_runtime_context().get_node_id()[:8]}, threads {torch.get_num_threads()}{gpus}"
