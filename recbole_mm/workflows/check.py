"""Run the contract's checks on one model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from recbole_mm.checks.bench import Bench, benches
from recbole_mm.checks.contract import CHECKS
from recbole_mm.checks.order import ORDER_CHECKS
from recbole_mm.config import registry
from recbole_mm.errors import UserError
from recbole_mm.models.contract import Model
from recbole_mm.training.logs import silenced


def _title(run: Callable[[Bench], None], bench: Bench) -> str:
    words = run.__name__.replace("_", " ").capitalize()
    title = words.replace("full sort predict", "full_sort_predict").replace("gpu", "GPU")
    return f"{title}, on ordered data" if bench.is_ordered and not bench.kind.is_sequential else title


def check(model: str | type[Model], config_dict: Mapping[str, Any] | None = None, **settings: Any) -> list[str]:
    """Train a model on small generated data, and return what was checked. It raises `UserError` if anything fails."""
    name, passed, failed = registry.resolved(model), [], []
    with TemporaryDirectory() as scratch, silenced():
        for bench in benches(name, Path(scratch), {**(config_dict or {}), **settings}):
            for run in (CHECKS + ORDER_CHECKS) if bench.is_ordered else CHECKS:
                try:
                    run(bench)
                    passed.append(_title(run, bench))
                except AssertionError as error:
                    failed.append(f"- {_title(run, bench)}: {' '.join(str(error).split())}")
    if failed:
        raise UserError("\n".join([f"{name} fails {len(failed)} of {len(passed) + len(failed)} checks.", *failed]))
    return passed
