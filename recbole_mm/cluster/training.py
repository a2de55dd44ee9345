"""One run's epochs on several machines, through Ray Train. Each epoch's checkpoint comes home, so no disk is shared."""

import logging
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from recbole_mm.cluster.connection import Cluster, on_node
from recbole_mm.cluster.worker import Worker
from recbole_mm.config import devices, registry
from recbole_mm.config.entry import stored_settings
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values, changed
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.errors import UserError
from recbole_mm.io.files import replacing
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.runs.one_model import Elsewhere
from recbole_mm.training import distributed
from recbole_mm.training.experiment import build_model, load_data
from recbole_mm.training.footprint import check_footprint
from recbole_mm.training.trainer import Trainer, create_trainer
from recbole_mm.tuning.options import SearchOptions

logger = logging.getLogger(__name__)


def _store(files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        with replacing(path) as partial:
            partial.write_bytes(content)


def _fetch(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _join(config: RunConfig) -> RunConfig:
    """Each worker listens on its node's address alone."""
    import ray.train.collective

    context, address = ray.train.get_context(), ray.util.get_node_ip_address()
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            devices.communicate_through(interface)
    with socket.create_server((address, 0)) as probe:
        port = probe.getsockname()[1]
    place = ray.train.collective.broadcast_from_rank_zero({"ip": address, "port": port})
    place |= {"world_size": context.get_world_size(), "offset": context.get_world_rank(), "local_rank": 0}
    config = changed(config, place | {"nproc": 1})  # on this worker's GPU
    return changed(config, devices.join(config))


@dataclass(frozen=True)
class _Task:
    worker: Worker
    settings: Values
    dataset: Any  # a reference to it
    folder: RunFolder
    news: Any  # a queue, for the epochs' records, for warnings, and for an error that a restart would only repeat

    def __call__(self) -> None:
        import ray

        dataset = ray.get(self.dataset)
        config = _join(self.worker.configured(self.settings | {"nproc": 1}, [dataset]))
        try:
            with TemporaryDirectory() as scratch:
                self._fit(config, dataset, RunFolder(scratch))
        except UserError as error:
            self.news.put(UserError(str(error)))
        distributed.leave(is_orderly=False)

    def _fit(self, config: RunConfig, dataset: Domains, here: RunFolder) -> None:
        import ray

        data = load_data(config, dataset)
        check_footprint(config, data.train.dataset)
        trainer = create_trainer(config, build_model(config, data), here)
        if (last := ray.get(on_node(self.worker.home, _fetch).remote(self.folder.last))) is not None:
            here.last.write_bytes(last)
            trainer.resume(here.last, data.train)

        def send(record: dict[str, Any]) -> None:
            is_best = trainer.progress.best_epoch == record["epoch"]
            paths = [here.last, here.best] if is_best else [here.last]
            files = {self.folder.path / path.name: path.read_bytes() for path in paths}
            ray.get(on_node(self.worker.home, _store).remote(files))
            self.news.put(record)

        trainer.after_saving = send
        trainer.fit_epochs(data.train, data.valid, verbose=False)


def fit_on_ray(cluster: Cluster, trainer: Trainer, dataset: Domains) -> None:
    """Train what remains of the `trainer`'s epochs into its folder, on `nproc` workers."""
    config, folder = trainer.config, trainer.folder
    if not registry.is_ours(config["model"]) or folder is None:
        raise UserError(f"ray_address: {config['model']} is RecBole's, and trains in one process.")
    share = cluster.share(config["nproc"], config["use_gpu"])
    if share.at_once < config["nproc"]:
        raise UserError(f"Setting nproc={config['nproc']}: the cluster has room for {share.at_once} workers.")
    import ray
    from ray.util.queue import Queue

    from recbole_mm.cluster.group import run_group

    news = Queue(actor_options={"num_cpus": 0, "label_selector": {"ray.io/node-id": cluster.node_id}})
    worker, settings = Worker.create(config["model"], cluster.node_id, share), stored_settings(config)
    task = _Task(worker, settings, ray.put(dataset), RunFolder(folder.path.absolute()), news)
    logger.info("Training on %d Ray workers, of %d threads each.", config["nproc"], share.cpus)
    with ThreadPoolExecutor(1) as pool:
        reporting = pool.submit(_report, news, trainer.valid_metric)
        try:
            run_group(task, config["nproc"], share, tell=news.put)
        finally:
            news.put(None)
            reporting.result()


def _report(news: Any, metric: str) -> None:
    """Log what the workers tell, until None comes."""
    while (message := news.get()) is not None:
        if isinstance(message, UserError):
            raise message
        if isinstance(message, str):
            logger.warning(message)
            continue
        loss = sum(message["losses"].values())
        valid = f"; valid {metric} {message['valid_score']:.4f}" if "valid_score" in message else ""
        logger.info("Epoch %d, %.1f s: loss %.4g%s", message["epoch"], message["train_seconds"], loss, valid)


@contextmanager
def on_ray(address: str | None, config: RunConfig, workers: int | None) -> Iterator[Elsewhere | None]:
    """What trains a run on the cluster at `address`. It sets `nproc` to `workers`, or else to its GPUs or nodes."""
    if address is None:
        yield None
        return
    with Cluster(SearchOptions(ray_address=address)) as cluster:
        if not (workers is None or (isinstance(workers, int) and workers > 0)):
            raise UserError(f"Setting nproc={workers!r}: give a number of workers.")
        config["nproc"] = workers or cluster.n_places(config["use_gpu"])
        yield partial(fit_on_ray, cluster)
