"""How a run's figures are made, in words."""

from typing import Any

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.two_domains import Domains

NOT_VALIDATED = "no validation: the last epoch was used"


def describe_protocol(config: RunConfig, dataset: Domains) -> dict[str, Any]:
    """How test figures are made, for `result.json` and the closing table."""
    mode, paper = config["eval_args"]["mode"]["test"], config["protocol"] == "paper"
    candidates, masked = "all items", "training items" if paper else "training and validation items"
    if config["new_item_share"]:
        candidates = "the new items of the split"
    elif mode == "labeled":
        candidates = "the labelled test rows"
    elif mode != "full":
        kind = "uniform" if mode.startswith("uni") else "popularity-weighted"
        candidates = f"one list a user, of their positives and {mode[3:]} {kind} negatives for each"
        if paper and not config["repeatable"]:
            candidates = f"each positive with {mode[3:]} {kind} negatives, fixed, ties ranked against it"
        masked = "training and validation items" if paper else masked
    more = {}
    if config["protocol"] == "time":
        masked = "the user's earlier items"
        more["question"] = (
            f"{'everything taken, repeats included' if config['repeatable'] else 'items new to the user'}; validation "
            "scores users with a history, and the test all users, from all events before its period"
        )
    limits = {name: config[name] for name in ("max_valid_users", "max_test_users") if config[name]}
    n_users = max(part.user_num - 1 for part in dataset.domains.values())
    is_validated = config["eval_step"] and len(dataset.build()[1])
    return {
        "name": config["protocol"],
        "split": str(dataset.split_rule),
        "split_seed": config["split_seed"],
        "holdout": config["holdout"],
        "candidates": candidates,
        "masked": "nothing" if config["repeatable"] else masked,
        "selected_by": f"validation {config['valid_metric'].lower()}" if is_validated else NOT_VALIDATED,
        **more,
    } | {name: limit for name, limit in limits.items() if n_users > limit}
