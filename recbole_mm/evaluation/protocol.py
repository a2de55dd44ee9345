"""How a run's figures are made, in words."""

from typing import Any

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.log import Log
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.evaluation.log_queries import hides_own_items
from recbole_mm.reranking.reranker import NEXT_EVENT

NOT_VALIDATED = "no validation: the last epoch was used"


def _candidates(config: RunConfig) -> str:
    mode = config["eval_args"]["mode"]["test"]
    if config["new_item_share"]:
        return "the new items of the split"
    if mode == "full":
        return "all items"
    if mode == "labeled":
        return "the labelled test rows"
    negatives = f"{mode[3:]} {'uniform' if mode.startswith('uni') else 'popularity-weighted'} negatives"
    if config["protocol"] == "paper" and not config["repeatable"]:
        return f"each positive with {negatives}, fixed, ties ranked against it"
    return f"one list a user, of their positives and {negatives} for each"


def _masked(config: RunConfig, domain: Dataset) -> str:
    if config["repeatable"]:
        return "nothing"
    if isinstance(domain, Log):
        if domain.question == NEXT_EVENT and not hides_own_items(domain, is_repeatable=False):
            return "nothing"
        return "the items of the user's earlier target events" if domain.kinds.n_targets else "the user's earlier items"
    ranks_all = config["eval_args"]["mode"]["test"] in ("full", "labeled")
    return "training items" if config["protocol"] == "paper" and ranks_all else "training and validation items"


def _question(config: RunConfig, domain: Dataset) -> str | None:
    if domain.question == NEXT_EVENT:
        return "each next event, from the user's history up to it"
    if not isinstance(domain, Log):
        return None
    what = "everything taken, repeats included" if config["repeatable"] else "items new to the user"
    return f"{what}; validation scores users with a history, and the test all users, from all events before its period"


def describe_protocol(config: RunConfig, dataset: Domains) -> dict[str, Any]:
    """How test figures are made, for `result.json` and the closing table."""
    domain = list(dataset.domains.values())[-1]
    is_validated = config["eval_step"] and len(dataset.build()[1])
    protocol = {
        "name": config["protocol"],
        "split": str(dataset.split_rule),
        "split_seed": config["split_seed"],
        "holdout": config["holdout"],
        "candidates": _candidates(config),
        "masked": _masked(config, domain),
        "selected_by": f"validation {config['valid_metric'].lower()}" if is_validated else NOT_VALIDATED,
    }
    if question := _question(config, domain):
        protocol["question"] = question
    n_users = max(own.user_num - 1 for own in dataset.domains.values())
    limits = {name: config[name] for name in ("max_valid_users", "max_test_users")}
    return protocol | {name: limit for name, limit in limits.items() if limit and n_users > limit}
