"""Results as text for a terminal."""

from typing import Any

from recbole_mm.io.domains import MAIN, labelled, unflattened
from recbole_mm.io.results import GROUPS, doubt_about_epoch


def result_table(result: dict[str, Any]) -> str:
    """A run's validation and test figures, under the protocol that made them."""
    from tabulate import tabulate

    rows = []
    for split, key in (("valid", "best_valid_result"), ("test", "test_result")):
        for domain, metrics in unflattened(result[key]).items() if result[key] else ():
            rows.append({"": split if domain == MAIN else f"{split} {domain}", **metrics})
    for domain, errors in unflattened(result.get("test_standard_errors", {})).items():
        rows += [{"": f"  {labelled(domain, 'standard error')}", **errors}] if errors else []
    for domain, groups in unflattened(result["test_groups"]).items() if "test_groups" in result else ():
        rows += [{"": f"  {labelled(domain, name)}", **metrics} for name, metrics in groups.items() if metrics]
    for domain, metrics in (
        unflattened(result["first_stage_test_result"]).items() if "first_stage_test_result" in result else ()
    ):
        rows.append({"": f"{labelled(domain, 'test')}, first stage alone", **metrics})
    protocol = result["protocol"]
    lines = [f"{result['model']} on {result['dataset']}, seed {result['seed']}, epoch {result['best_epoch']}"]
    if rows:
        lines += [
            tabulate(rows, headers="keys", floatfmt=".4f", preserve_whitespace=True),
            f"Protocol '{protocol['name']}'. Split: {protocol['split']}. Candidates: {protocol['candidates']}.",
            f"Masked at test: {protocol['masked']}. Epoch chosen by {protocol['selected_by']}.",
        ]
        if "test_standard_errors" in result:
            lines.append("The test ranks a fixed sample of the users, of the size max_test_users.")
        if "first_stage_best_valid_result" in result:
            lines.append("The second stage is fitted on validation, whose figures are therefore out of fold.")
        if "question" in protocol:
            lines.append(f"Question: {protocol['question']}.")
            shown = {name for groups in unflattened(result.get("test_groups", {})).values() for name in groups}
            lines += [f"  {name}: {meaning}" for name, meaning in GROUPS.items() if name in shown]
    elif protocol["holdout"] == "none":
        lines.append("Trained on all the data, so nothing is left to score it on.")
    if doubt := doubt_about_epoch(result):
        lines.append(f"Note: {doubt}.")
    return "\n".join(lines)
