"""Starting a private Ray or joining a cluster, and dividing its cores and GPUs."""

import logging
import os
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch

from recbole_mm import __version__
from recbole_mm.errors import UserError, interruptible
from recbole_mm.io.cache import cache_folder
from recbole_mm.tuning.options import SearchOptions

LOOPBACK = "127.0.0.1"

_ROUNDING = 1e-9  # so that a GPU has room for ten shares of 0.1


@contextmanager
def environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(os.environ.update, {name: os.environ[name] for name in variables if name in os.environ})
        for name, value in variables.items():
            undo.callback(os.environ.pop, name, None)
            os.environ[name] = value
        yield


@contextmanager
def loopback_only() -> Iterator[None]:
    """An environment in which Ray's processes contact nothing outside this machine.

    By default Ray finds its address through a socket aimed at a public DNS server. It also asks the metadata services
    of cloud providers where it runs, even with usage statistics off, unless its home holds a cluster description.
    """
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled()  # in the real home, because a process keeps the first token that it reads
    token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    with TemporaryDirectory(prefix="ray-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too
            "RAY_USAGE_STATS_ENABLED": "0",
            # By default Ray's workers yield to every other process, and so nearly stop on a busy machine.
            "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
            "HOME": home,
            "USERPROFILE": home,
            "RECBOLE_MM_CACHE": str(cache_folder().absolute()),  # these would move with the home
            **{name: str(path) for name, path in _logins().items() if name not in os.environ and path.exists()},
            **({"RAY_AUTH_TOKEN_PATH": str(token)} if token.is_file() else {}),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        with _stay_on_loopback(), environment_with(environment):
            yield


def _logins() -> dict[str, Path]:
    """Where Weights & Biases keeps its login and its settings."""
    netrc = "_netrc" if os.name == "nt" else ".netrc"
    return {"NETRC": Path.home() / netrc, "WANDB_CONFIG_DIR": Path.home() / ".config" / "wandb"}


@contextmanager
def _stay_on_loopback() -> Iterator[None]:
    """For this process, which may have imported Ray, and so read its switch, through RecBole already."""
    from ray._private import ray_constants

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@dataclass(frozen=True)
class Share:
    """What one training gets, and how many run at once."""

    cpus: int
    gpus: float
    at_once: int


def divide(nodes: Sequence[dict[str, float]], jobs: int, cpus: int | None, gpus: float) -> Share:
    """Run as many jobs at once as fit, then give each as many cores as that leaves."""

    def places_on(node: dict[str, float], cores_each: int) -> int:
        by_cores = node.get("CPU", 0) / cores_each
        by_gpus = node.get("GPU", 0) / gpus if gpus else jobs
        return int(min(by_cores, by_gpus) + _ROUNDING)

    def places(cores_each: int) -> int:
        return sum(places_on(node, cores_each) for node in nodes)

    at_once = min(jobs, places(cpus or 1))
    if not at_once:
        raise UserError(f"No Ray node has cpus_per_trial={cpus or 1} and gpus_per_trial={gpus:g}.")
    if cpus is None:
        largest = int(max(node.get("CPU", 0) for node in nodes))
        cpus = max(cores for cores in range(1, largest + 1) if places(cores) >= at_once)
    return Share(cpus, gpus, at_once)


def on_node(node_id: str, function: Any) -> Any:
    """A Ray task that runs on one node and waits for no free core."""
    import ray

    # Without a strategy of its own, a task that a trial starts is held to the trial's node.
    return ray.remote(num_cpus=0, scheduling_strategy="DEFAULT", label_selector={"ray.io/node-id": node_id})(function)


def _require_listener(address: str) -> None:
    """Ray would retry a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise UserError(f"ray_address={address!r}: give local, auto or HOST:PORT, and run on a node of the cluster.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise UserError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from error


class Cluster(ExitStack):
    """Connects on first use, so that work which is already done needs no Ray. A Ray that is running is used as is."""

    def __init__(self, options: SearchOptions) -> None:
        super().__init__()
        address, cpus_per_trial, gpus_per_trial = options.ray_address, options.cpus_per_trial, options.gpus_per_trial
        if cpus_per_trial is not None and cpus_per_trial < 1:
            raise UserError(f"cpus_per_trial={cpus_per_trial}: give 1 or more.")
        if gpus_per_trial is not None and not 0 <= gpus_per_trial <= 1:
            raise UserError(f"gpus_per_trial={gpus_per_trial}: give a share of one GPU, from 0 to 1.")
        self.address, self.cpus, self.gpus = address or "local", cpus_per_trial, gpus_per_trial
        self.node_id = ""  # of the node on which this process, and so the output folder, is

    @property
    def is_connected(self) -> bool:
        return bool(self.node_id)

    @property
    def is_private(self) -> bool:
        """Whether all its work is done on this machine."""
        return self.address == "local"

    def connect(self) -> Self:
        if self.is_connected:
            return self
        if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            self._start()
        import ray

        self.node_id = ray.get_runtime_context().get_node_id()
        self._check_nodes()
        return self

    def _start(self) -> None:
        options: dict[str, Any] = {}
        if self.address == "local":
            self.enter_context(loopback_only())
            options = {"include_dashboard": False, "_node_ip_address": LOOPBACK}
            options |= {"num_cpus": torch.get_num_threads(), "num_gpus": torch.cuda.device_count()}
        elif self.address != "auto":
            _require_listener(self.address)
        if self.address.partition(":")[0] in ("localhost", LOOPBACK):
            self.enter_context(_stay_on_loopback())
        import ray

        self.callback(ray.shutdown)
        ray.init(self.address, log_to_driver=False, logging_level=logging.ERROR, **options)
        self.enter_context(interruptible())  # `ray.init` sets a handler of its own

    def _check_nodes(self) -> None:
        """Workers are sent the data, but not the code."""
        import ray

        def version() -> str:
            from importlib import import_module

            return import_module("recbole_mm").__version__

        others = [node for node in self._nodes() if node["NodeID"] != self.node_id and node["Resources"].get("CPU")]
        for node, answer in [(node, on_node(node["NodeID"], version).remote()) for node in others]:
            try:
                found = ray.get(answer)
            except ImportError as error:
                found = f"none that can be imported: {getattr(error, 'cause', error)}"
            if found != __version__:
                raise UserError(
                    f"Every Ray node needs recbole_mm {__version__}. "
                    f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}) has {found}."
                )

    def _nodes(self) -> list[dict[str, Any]]:
        import ray

        return [node for node in ray.nodes() if node["Alive"]]

    def n_places(self, use_gpu: bool) -> int:
        """The cluster's GPUs if they are to be used, or else its nodes that have cores."""
        nodes = [node["Resources"] for node in self.connect()._nodes()]
        if self.share(1, use_gpu).gpus:
            return int(sum(node.get("GPU", 0) for node in nodes))
        return sum(node.get("CPU", 0) > 0 for node in nodes)

    def share(self, jobs: int, use_gpu: bool) -> Share:
        """What each of so many jobs gets."""
        nodes = [node["Resources"] for node in self.connect()._nodes()]
        has_gpus = torch.backends.cuda.is_built() and any(node.get("GPU") for node in nodes)
        gpus = float(has_gpus) if self.gpus is None else self.gpus
        return divide(nodes, jobs, self.cpus, gpus if use_gpu else 0.0)
