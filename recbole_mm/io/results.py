"""Reading the content of `result.json`."""

from collections.abc import Mapping
from typing import Any

# The studies of a comparison. The last two are followed by what they vary.
MAIN_STUDY, NEW_ITEMS, SENSITIVITY, MISSING = "results", "new items", "sensitivity", "missing"

# The groups of a log's test period. A run has those that its release knew, and null for one without users.
GROUPS = {
    "new_to_user": "all users; items that are new to them",
    "known_users": "users with a history; items that are new to them",
    "new_users": "users without a history",
    "with_repeats": "all users; everything that they took",
    "next_event": "the next event, given all events before it",
    "new_items": "items that nobody had taken before the test",
}


def doubt_about_epoch(result: Mapping[str, Any]) -> str | None:
    """What it means if validation chose the first or the last epoch that it saw."""
    validated = [record["epoch"] for record in result.get("epochs", ()) if "valid_score" in record]
    is_fitted_in_one_step = len(validated) == 1 and not result.get("trained_parameters")
    has_its_own_schedule = len(validated) == 1 and {"epochs", "eval_step"} <= set(result.get("filled", ()))
    if not validated or is_fitted_in_one_step or has_its_own_schedule:
        return None
    if len(validated) == 1:
        return "only the last epoch was validated, so more epochs may do better"
    if result["best_epoch"] == validated[-1] and not result.get("stopped_early"):
        return "the best epoch is the last, so more epochs may do better"
    if result["best_epoch"] == validated[0]:
        return "the best epoch is the first, so training did not help; try a lower learning_rate"
    return None
