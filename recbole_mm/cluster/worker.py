"""A training as something to hand to a worker, which needs neither the dataset's files nor the output folder."""

import os
import shutil
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from recbole_mm.cluster.connection import Share, on_node
from recbole_mm.config import model_files, registry
from recbole_mm.config.entry import restore_config
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.models.contract import Model
from recbole_mm.runs.conduct import train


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
