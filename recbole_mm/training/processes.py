"""The further processes of a run with `nproc` above 1."""

import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.synchronize import Event
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from recbole_mm.config import devices, registry
from recbole_mm.config.entry import restore_config, stored_settings
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import changed
from recbole_mm.errors import UserError
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.training import distributed
from recbole_mm.training.experiment import build_model, load_data
from recbole_mm.training.logs import logging_run
from recbole_mm.training.trainer import create_trainer


def _joined(config: RunConfig, place: dict[str, Any]) -> RunConfig:
    config = changed(config, place)
    return changed(config, devices.join(config))


def _assist(
    model: tuple[type[Model], dict[str, Any]],
    settings: dict[str, Any],
    place: dict[str, Any],
    threads: int,
    last: Path | None,
    scratch: str,
    started: Event,
) -> None:
    registry.add(*model)
    torch.set_num_threads(threads)
    with suppress(UserError, KeyboardInterrupt), logging_run("error"):  # the first process meets and reports the same
        config = restore_config(settings)
        started.set()
        config = _joined(config, place)
        data = load_data(config)
        trainer = create_trainer(config, build_model(config, data), RunFolder(scratch))
        if last:
            trainer.resume(last, data.train)
        trainer.fit(data.train, data.valid, verbose=False)
        distributed.leave()


def check_nproc(config: RunConfig) -> None:
    count, model = config["nproc"], config["model"]
    if count > 1 and not registry.is_ours(model):
        raise UserError(f"Setting nproc={count}: {model} is RecBole's. Use recbole.quick_start.run for it.")


@contextmanager
def assisted(config: RunConfig, last: Path | None) -> Iterator[RunConfig]:
    """Start the other processes, from the checkpoint `last` if there is one, and yield the config of the first."""
    count = config["nproc"]
    if count == 1:
        yield config
        return
    check_nproc(config)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        group = {"ip": "127.0.0.1", "port": probe.getsockname()[1], "world_size": count, "offset": 0}
    context, threads = multiprocessing.get_context("spawn"), torch.get_num_threads()
    model = config.model_class, registry.defaults(config["model"])
    share, others = max(1, threads // count), []
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, threads)
        stack.callback(distributed.leave, is_orderly=False)
        for rank in range(1, count):
            place, started = group | {"local_rank": rank}, context.Event()
            arguments = stored_settings(config), place, share, last, stack.enter_context(TemporaryDirectory()), started
            process = context.Process(target=_assist, args=(model, *arguments), daemon=True)
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            others.append((process, started))
        for process, started in others:
            while not started.wait(0.1):
                if not process.is_alive():
                    raise UserError('A process did not start. With nproc, a script needs `if __name__ == "__main__":`.')
        torch.set_num_threads(share)
        try:
            yield _joined(config, group | {"local_rank": 0})
        except RuntimeError as error:
            for process, _ in others:
                process.join(1)
                if process.exitcode:
                    raise UserError(f"One of the {count} processes ended with status {process.exitcode}.") from error
            raise
