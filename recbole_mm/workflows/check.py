"""Run the contract's checks on one model."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from recbole_mm.checks.contract import CHECKS, Bench
from recbole_mm.config import registry
from recbole_mm.errors import UserError
from recbole_mm.models.contract import Model
from recbole_mm.training.logs import silenced


def check(model: str | type[Model], config_dict: Mapping[str, Any] | None = None, **settings: Any) -> list[str]:
    """Train a model on small generated data, and return what was checked. It raises `UserError` if anything fails."""
    name, passed, failed = registry.resolved(model), [], []
    with TemporaryDirectory() as scratch, silenced():
        bench = Bench(name, Path(scratch), {**(config_dict or {}), **settings})
        for run in CHECKS:
            title = (
                run.__name__.replace("_", " ")
                .capitalize()
                .replace("full sort predict", "full_sort_predict")
                .replace("gpu", "GPU")
            )
            try:
                run(bench)
                passed.append(title)
            except AssertionError as error:
                failed.append(f"- {title}: {' '.join(str(error).split())}")
    if failed:
        raise UserError("\n".join([f"{name} fails {len(failed)} of {len(CHECKS)} checks.", *failed]))
    return passed
