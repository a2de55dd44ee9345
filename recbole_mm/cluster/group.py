"""A group of Ray Train workers that ends at Ctrl-C, and is started again only a few times."""

from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.train
from ray.train.v2.api.callback import UserCallback
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from recbole_mm.cluster.connection import Share
from recbole_mm.errors import UserError
from recbole_mm.tuning.progress import failure

_RESTARTS = 5  # for each cause: a worker's error, a node that is taken away, and a group that finds no room
_CAUSE_LENGTH = 300  # Ray's message ends with the cause, after pages of tracebacks


class _InterruptibleTrainer(DataParallelTrainer):
    """Lets Ctrl-C and SIGTERM stop the workers and go on to the caller. Ray's own handler exits with 0, and stays."""

    controller: Any = None

    def _register_sigint_handler(self, controller: Any) -> None:
        self.controller = controller

    def fit(self) -> Any:
        try:
            return super().fit()
        except KeyboardInterrupt:
            if self.controller is not None:
                with suppress(ray.exceptions.RayActorError):  # it answers by exiting
                    ray.get(self.controller.abort.remote())
            raise


class _LossNotice(UserCallback):
    def __init__(self, tell: Callable[[str], None]) -> None:
        self.tell = tell

    def after_exception(self, run_context: Any, worker_exceptions: Any) -> None:
        self.tell("A worker was lost. All start again from the last epoch, if the cluster has room within minutes.")


def run_group(task: Callable[[], None], count: int, share: Share, tell: Callable[[str], None]) -> None:
    """Run `task` on `count` workers at once. `tell` takes a warning for the user, in another process."""
    resources = {"CPU": share.cpus, "GPU": 1} if share.gpus else {"CPU": share.cpus}
    scaling = ScalingConfig(num_workers=count, use_gpu=bool(share.gpus), resources_per_worker=resources)
    limits = FailureConfig(
        max_failures=_RESTARTS, max_preemption_failures=_RESTARTS, controller_failure_limit=_RESTARTS
    )
    with TemporaryDirectory() as scratch:
        # Ray annotates its trainer with the older class of this name.
        run: Any = RunConfig(storage_path=scratch, failure_config=limits, callbacks=[_LossNotice(tell)])
        try:
            _InterruptibleTrainer(lambda: task(), scaling_config=scaling, run_config=run).fit()
        except ray.train.TrainingFailedError as error:
            raise UserError(
                f"Ray's workers failed, or found no room, {_RESTARTS + 1} times. Go on with --resume. "
                f"{failure(error)[-_CAUSE_LENGTH:]}"
            ) from error
