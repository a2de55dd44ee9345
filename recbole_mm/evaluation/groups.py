"""A log's test period, by kind of user and by question."""

from typing import Any

from recbole.data.dataloader import AbstractDataLoader

from recbole_mm.datasets.domain_loaders import Scorer
from recbole_mm.evaluation.queries import period_queries
from recbole_mm.evaluation.ranking import Ranker, Ranking
from recbole_mm.serving.second_stage import SecondStage


def group_metrics(
    ranker: Ranker, scorer: Scorer, loader: AbstractDataLoader, ranked: Ranking, second: SecondStage | None
) -> dict[str, Any]:
    """The groups' metrics under their keys in `result.json`. `ranked` answers the run's own question."""
    is_repeatable = loader.config["repeatable"]
    other = ranker.rank(scorer, period_queries(loader, not is_repeatable), second)
    new, repeats = (other, ranked) if is_repeatable else (ranked, other)
    found = {"test_groups": _by_group(ranker, new, repeats)}
    if new.first_stage and repeats.first_stage:
        found["first_stage_test_groups"] = _by_group(ranker, new.first_stage, repeats.first_stage)
    return found


def _by_group(ranker: Ranker, new: Ranking, repeats: Ranking) -> dict[str, Any]:
    """The metrics of each of `GROUPS`, or None if it has no user."""
    known = new.queries.users > 0
    by_user = {
        name: ranker.metrics(new.queries, new.items, new.hits, rows) if rows.any() else None
        for name, rows in (("known_users", known), ("new_users", ~known))
    }
    return {"new_to_user": new.metrics, **by_user, "with_repeats": repeats.metrics}
