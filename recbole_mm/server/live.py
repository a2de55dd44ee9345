"""The run that is being served, and taking up the next one."""

import logging
import os
import threading
import time
from dataclasses import dataclass

from recbole_mm.errors import UserError
from recbole_mm.io.live.choice import JudgedRun, choose, is_one_run, nothing_to_serve
from recbole_mm.io.live.decisions import changing_decisions
from recbole_mm.server.loading import Loaded, Stamp, stamp_of, stamp_of_run
from recbole_mm.server.settings import Settings

_SECONDS_BETWEEN_LOOKS = 1.0
# The cause of a failure may pass, as a lack of memory does. The wait doubles, since each try takes a core for a while.
_FIRST_RETRY_SECONDS = 2.0
_LONGEST_RETRY_SECONDS = 60.0
# A server that cannot start tries again if its feed changes within a moment, since it was then being replaced.
_MOST_STARTS = 10
_SECONDS_TO_REPLACE_A_FEED = 0.5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Failure:
    reason: str
    seconds_to_wait: float
    retry_at: float


@dataclass(frozen=True)
class State:
    """A request takes the state once, so a swap never reaches into one."""

    loaded: Loaded
    is_pinned: bool
    problem: str  # why something newer is not served, or ""


class Live:
    """Serves the first run that can be opened, in the order of preference that `choose` gives."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._failures: dict[tuple[Stamp, Stamp], _Failure] = {}  # by the stamps of the run and of the feed
        self.state = self._first_state()

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_SECONDS_BETWEEN_LOOKS):
            self.refresh()

    def refresh(self) -> None:
        """Take up whatever is new. Whatever goes wrong, the present run goes on answering."""
        before = self.state
        try:
            self.state = self._next_state(before.loaded)
        except Exception as error:
            self.state = State(before.loaded, before.is_pinned, str(error))
        if self.state.loaded is not before.loaded:
            logger.info("Now serving %s with %s items.", self.state.loaded.name, f"{self.state.loaded.n_items:,}")
        if self.state.problem not in ("", before.problem):
            self.log_problem()

    def log_problem(self) -> None:
        logger.error("Staying on %s. %s", self.state.loaded.name, self.state.problem)

    def without_folders(self, text: str) -> str:
        """For `/health`, which anyone may read."""
        run = self._settings.run
        folders = {run.parent, run.resolve().parent, *(path.parent for path in self._settings.new_items)}
        for folder in sorted(folders, key=lambda path: len(path.parts), reverse=True):
            if len(folder.parts) > 1:
                text = text.replace(f"{folder}{os.sep}", "")
        return text

    def _first_state(self) -> State:
        for _ in range(_MOST_STARTS - 1):
            feed_stamp = stamp_of(self._settings.new_items)
            try:
                return self._next_state(None)
            except UserError:
                if self._settings.new_items:
                    time.sleep(_SECONDS_TO_REPLACE_A_FEED)
                if stamp_of(self._settings.new_items) == feed_stamp:
                    raise
        return self._next_state(None)

    def _next_state(self, current: Loaded | None) -> State:
        choice = choose(self._settings.run)
        feed_stamp = stamp_of(self._settings.new_items)
        preferred = [(run, stamp_of_run(run.path)) for run in choice.in_order_of_preference]
        possible = {(run_stamp, feed_stamp) for _, run_stamp in preferred}
        self._failures = {stamps: failure for stamps, failure in self._failures.items() if stamps in possible}

        failures: list[str] = []
        for run, run_stamp in preferred:
            same_run = current if current and current.run_stamp == run_stamp else None
            loaded = same_run
            if same_run is None or same_run.feed_stamp != feed_stamp:
                try:
                    loaded = self._load(run, same_run, (run_stamp, feed_stamp))
                except UserError as error:
                    failures.append(str(error))
            if loaded:  # if only its feed has failed, the present run stays, with the last feed that could be read
                problems = dict.fromkeys([*choice.objections(run), *failures])
                return State(loaded, run.name == choice.pinned, " ".join(problems))
        raise UserError(failures[0]) if failures else nothing_to_serve(self._settings.run, choice)

    def _load(self, run: JudgedRun, opened: Loaded | None, stamps: tuple[Stamp, Stamp]) -> Loaded:
        """The run with the present feed. After a failure, the same files are not tried again for a while."""
        failure = self._failures.get(stamps)
        if failure and time.monotonic() < failure.retry_at:
            raise UserError(failure.reason)
        try:
            loaded = (opened or Loaded.open(run.path, self._settings.domain)).with_feed(self._settings.new_items)
        except Exception as error:  # damaged files can fail in any way
            reason = str(error) if isinstance(error, UserError) else f"{run.name} cannot be served: {error!r}."
            if isinstance(error, OSError) and error.filename:
                reason = f"{error.filename}: {error.strerror}."
            wait = min(2 * failure.seconds_to_wait, _LONGEST_RETRY_SECONDS) if failure else _FIRST_RETRY_SECONDS
            self._failures[stamps] = _Failure(reason, wait, time.monotonic() + wait)
            raise UserError(reason) from error
        if not opened:
            self._record(run)
        return loaded

    def _record(self, run: JudgedRun) -> None:
        """Store that the run has passed, so that deleting the runs before it cannot change that."""
        if is_one_run(self._settings.run):
            return
        try:
            with changing_decisions(self._settings.run) as decisions:
                decisions.served = run.as_baseline()
                if run.standing == "passed":
                    decisions.accepted[run.name] = run.finished_ns
        except (OSError, UserError) as error:  # a server may have no right to write there
            logger.debug("The served run is not recorded: %s", error)
