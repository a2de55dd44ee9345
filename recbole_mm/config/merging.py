"""Laying settings over each other."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import recbole.config

C = TypeVar("C", bound=recbole.config.Config)
Values = dict[str, Any]  # settings by name


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. `eval_args` merges key by key, so that naming a mode keeps the split."""
    result: dict[str, Any] = {}
    for layer in layers:
        old, new = result.get("eval_args"), layer.get("eval_args")
        result.update(copy.deepcopy(dict(layer)))
        if isinstance(old, dict) and isinstance(new, dict):
            result["eval_args"] = old | result["eval_args"]
    return result


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings with `changes`, which also replace the domains' own values."""
    blocks = {name: block for name in ("source_domain", "target_domain") if (block := settings[name])}
    kept = {name: {k: v for k, v in block.items() if k not in changes} for name, block in blocks.items()}
    return {**settings, **kept, **changes}


def changed(config: C, settings: Mapping[str, Any]) -> C:
    """A copy of a config with other values, which are not checked."""
    result = copy.copy(config)
    result.final_config_dict = config.final_config_dict | dict(settings)
    return result
