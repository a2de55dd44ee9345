"""Multimodal and cross-domain recommendation for RecBole.

Importing this package is all it takes for RecBole's own entry points to find its models. RecBole and torch are
imported only when they are needed.
"""

from importlib import import_module
from typing import Any

from wrapt import register_post_import_hook

from recbole_mm.errors import UserError

__version__ = "0.3.0.dev0"

_MODULES = {
    "Recommender": "serving.recommender",
    "evaluate": "workflows.evaluate",
    "export": "workflows.export",
    "recommend": "workflows.recommend",
    "resume": "workflows.resume",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "download": "workflows.download",
    "interaction_weights": "workflows.weights",
    "manage_runs": "workflows.runs",
    "outcomes": "workflows.outcomes",
    "prepare": "workflows.prepare",
    "register": "compat.plugin",
    "run": "workflows.train",
    "serve": "workflows.serve",
    "tune": "workflows.tune",
}

__all__ = ["UserError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


register_post_import_hook(lambda _: import_module(f"{__name__}.compat.plugin").install(), "recbole")
