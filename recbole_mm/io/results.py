"""Reading the content of `result.json`."""

from collections.abc import Mapping
from typing import Any

# The studies of a comparison. The last two are followed by what they vary.
MAIN_STUDY, NEW_ITEMS, SENSITIVITY, MISSING = "results", "new items", "sensitivity", "missing"

GROUPS = {
    "new_to_user": "all users; items that are new to them",
    "known_users": "users with a history; items that are new to them",
    "new_users": "users without a history",
    "with_repeats": "all users; everything that they took",
}


def doubt_about_epoch(result: Mapping[str, Any]) -> str | None:
    """What it means if validation chose the first or the last epoch that it saw."""
    validated = [record["epoch"] for record in result.get("epochs", ()) if "valid_score" in record]
    if len(validated) > 1 and result["best_epoch"] == validated[-1] and not result.get("stopped_early"):
        return "the best epoch is the last, so more epochs may do better"
    if len(validated) > 1 and result["best_epoch"] == validated[0]:
        return "the best epoch is the first, so training did not help; try a lower learning_rate"
    return None
