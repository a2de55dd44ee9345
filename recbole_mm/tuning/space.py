"""Search spaces in RecBole's params-file syntax, and the choice of the next point to try."""

import itertools
import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hyperopt
import numpy as np
from hyperopt.fmin import generate_trials_to_calculate

from recbole_mm.config.entry import UserConfig
from recbole_mm.config.tunable import default_space, tunable_names
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.files import parse_value

Point = dict[str, Any]

MAX_TRIALS = 10_000

_NUMBERS = {"uniform": "LOW,HIGH", "loguniform": "LOW,HIGH", "quniform": "LOW,HIGH,STEP"}
_LARGEST_LOGARITHM = 700  # of a float
_ROUNDING = 1e-9  # keeps a bound that lies halfway between two steps from gaining one by a rounding error
_TPE_DRAWS = 10  # how often TPE may propose a point that was tried, before chance takes over

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Range:
    """The values of one setting: the options of a `choice`, or the numbers after any other kind."""

    kind: str
    arguments: list[Any]

    @classmethod
    def parse(cls, text: str, where: str) -> "Range":
        """From text such as "choice [1, 2]" or "uniform 0,1". `where` names its place for an error."""
        kind, *rest = str(text).split(maxsplit=1) or [""]
        if kind == "choice":
            given = parse_value("".join(rest))
            if not (isinstance(given, list) and given):
                raise UserError(f"{where}: choice takes a list of values, as in choice [0.1, 0.5].")
            options = [parse_value(value) if isinstance(value, str) else value for value in given]
            return cls(kind, [value for place, value in enumerate(options) if value not in options[:place]])
        if kind not in _NUMBERS:
            raise UserError(f"{where}: {kind!r} is none of {listing(['choice', *_NUMBERS])}.")
        match kind, parse_value(f"[{''.join(rest)}]"):
            case "uniform" | "loguniform", [int() | float() as low, int() | float() as high] as numbers:
                fits = -math.inf < low < high < (_LARGEST_LOGARITHM if kind == "loguniform" else math.inf)
            case "quniform", [int() | float() as low, int() | float() as high, int() | float() as step] as numbers:
                fits = -math.inf < low < high < math.inf and 0 < step < math.inf
            case _:
                fits = False
        if not fits:
            raise UserError(f"{where}: write {kind} {_NUMBERS[kind]}, with LOW below HIGH.")
        if kind == "loguniform" and 0 < low < high < 1:
            logger.warning("%s: the bounds of loguniform are natural logarithms, so all its values are above 1.", where)
        return cls(kind, numbers)

    def _steps(self) -> range:
        """The multiples of its step to which a `quniform` can round."""
        low, high, step = self.arguments
        first, last = math.floor(low / step + 0.5 + _ROUNDING), math.ceil(high / step - 0.5 - _ROUNDING)
        return range(first, last + 1)

    @property
    def size(self) -> float:
        if self.kind == "quniform":
            return float(self._steps().stop - self._steps().start)
        return len(self.arguments) if self.kind == "choice" else math.inf

    def options(self) -> list[Any]:
        return self.arguments if self.kind == "choice" else [self.decode(n * self.arguments[2]) for n in self._steps()]

    def __contains__(self, value: Any) -> bool:
        if self.kind == "choice":
            return value in self.arguments
        low, high = map(math.exp, self.arguments) if self.kind == "loguniform" else self.arguments[:2]
        return isinstance(value, int | float) and low <= value <= high and self.decode(value) == value

    def sample(self, random: np.random.Generator) -> Any:
        """A random value, encoded."""
        if self.kind == "choice":
            return int(random.integers(len(self.arguments)))
        drawn = random.uniform(*self.arguments[:2])
        return math.exp(drawn) if self.kind == "loguniform" else drawn

    def prior(self, name: str) -> Any:
        """The range as hyperopt's, over encoded values."""
        if self.kind == "choice":
            return hyperopt.hp.choice(name, list(range(len(self.arguments))))
        distribution = hyperopt.hp.loguniform if self.kind == "loguniform" else hyperopt.hp.uniform
        return distribution(name, *self.arguments[:2])

    def encode(self, value: Any) -> Any:
        """A choice is encoded as the position of its option, and a number as itself."""
        return self.arguments.index(value) if self.kind == "choice" else value

    def decode(self, drawn: Any) -> Any:
        if self.kind == "choice":
            return self.arguments[drawn]
        if self.kind == "quniform":
            step = self.arguments[2]
            return round(round(drawn / step) * step, 12)  # stays an int if the step is one
        return float(drawn)


@dataclass(frozen=True)
class Space:
    ranges: dict[str, Range]

    def stored(self) -> list[list[Any]]:
        """As `search.json` holds it."""
        return [[name, values.kind, values.arguments] for name, values in self.ranges.items()]

    @classmethod
    def of_stored(cls, stored: list[list[Any]]) -> "Space":
        return cls({name: Range(kind, arguments) for name, kind, arguments in stored})

    @property
    def size(self) -> float:
        return math.prod(values.size for values in self.ranges.values())

    def __contains__(self, point: Point) -> bool:
        return all(point[name] in values for name, values in self.ranges.items())

    def next_on_grid(self, tried: Sequence[Point]) -> Point:
        seen = {repr(point) for point in tried}
        grid = itertools.product(*(values.options() for values in self.ranges.values()))
        points = (dict(zip(self.ranges, values, strict=True)) for values in grid)
        return next(point for point in points if repr(point) not in seen)

    def draw(self, tried: Sequence[Point], seed: int, losses: Sequence[tuple[Point, float]] = ()) -> Point:
        """An untried point: by TPE if there are `losses` to learn from, and else at random."""
        random = np.random.default_rng([seed, len(tried)])
        for _ in range(_TPE_DRAWS if losses else 0):
            if (point := self._proposed(losses, int(random.integers(2**31)))) not in tried:
                return point
        while True:
            point = {name: values.decode(values.sample(random)) for name, values in self.ranges.items()}
            if point not in tried:
                return point

    def _proposed(self, losses: Sequence[tuple[Point, float]], seed: int) -> Point:
        """The point that TPE would try after these."""
        points = [{name: values.encode(point[name]) for name, values in self.ranges.items()} for point, _ in losses]
        history = generate_trials_to_calculate(points)
        history.refresh()
        for trial, (_, loss) in zip(history.trials, losses, strict=True):
            trial.update(state=hyperopt.JOB_STATE_DONE, result={"loss": loss, "status": hyperopt.STATUS_OK})
        domain = hyperopt.Domain(lambda point: 0, {name: values.prior(name) for name, values in self.ranges.items()})
        [proposal] = hyperopt.tpe.suggest([len(losses)], domain, history, seed, n_startup_jobs=1)
        return {name: values.decode(proposal["misc"]["vals"][name][0]) for name, values in self.ranges.items()}


def _checked(name: str, config: UserConfig, where: str) -> str:
    model = config["model"]
    names = tunable_names(model)
    if name in names:
        return name
    if config.knows(name):
        raise UserError(f"{where}: {name} changes the data or the measure, so its trials could not be compared.")
    raise UserError(f"{where}: {model} has no setting {name!r}.{suggestion(name, names)}")


def read_space(path: Path, config: UserConfig, fixed: Collection[str]) -> Space:
    """Read a params file: one `setting kind values` a line."""
    ranges = {}
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        (name, *rest), where = line.split(maxsplit=1), f"{path}, line {number}"
        if name in ranges or name in fixed:
            raise UserError(f"{where}: {name} is also given {'on an earlier line' if name in ranges else 'one value'}.")
        ranges[_checked(name, config, where)] = Range.parse("".join(rest), where)
    if not ranges:
        raise UserError(f"{path} names no setting. A line reads, for example: learning_rate choice [0.001, 0.01]")
    return Space(ranges)


def model_space(config: UserConfig, fixed: Collection[str]) -> Space:
    """The model's default space without the `fixed` settings. Each choice also offers the config's own value."""
    ranges = {}
    for name, text in (config.search_space or default_space(config["model"])).items():
        where = f"The search space of {config['model']}"
        values = Range.parse(text, f"{where}, {name}")
        if values.kind == "choice" and config[name] not in values:
            values = Range("choice", [config[name], *values.arguments])
        if name not in fixed:
            ranges[_checked(name, config, where)] = values
    return Space(ranges)
