"""Results as text for a terminal."""

from collections.abc import Iterator
from typing import Any

from recbole_mm.errors import shell_word
from recbole_mm.io.domains import MAIN, labelled, unflattened
from recbole_mm.io.results import GROUPS, doubt_about_epoch

Result = dict[str, Any]

_QUESTIONS = {"next_period": "what each user takes in the time to come", "next_event": "each user's very next event"}


def _by_domain(result: Result, key: str) -> Iterator[tuple[str, Any]]:
    yield from unflattened(result[key]).items() if result.get(key) else ()


def _title(result: Result) -> str:
    return f"{result['model']} on {result['dataset']}, seed {result['seed']}, epoch {result['best_epoch']}"


def _table(rows: list[dict[str, Any]]) -> str:
    from tabulate import tabulate

    return tabulate(rows, headers="keys", floatfmt=".4f", preserve_whitespace=True)


def result_table(result: Result) -> str:
    """A run's validation and test figures, under the protocol that made them."""
    rows = []
    for split, key in (("valid", "best_valid_result"), ("test", "test_result")):
        for domain, metrics in _by_domain(result, key):
            rows.append({"": split if domain == MAIN else f"{split} {domain}", **metrics})
    for domain, errors in _by_domain(result, "test_standard_errors"):
        rows.append({"": f"  {labelled(domain, 'standard error')}", **errors})
    shown_groups: dict[str, str] = {}
    for domain, groups in _by_domain(result, "test_groups"):
        rows += [{"": f"  {labelled(domain, name)}", **metrics} for name, metrics in groups.items() if metrics]
        shown_groups |= {name: GROUPS[name] for name, metrics in groups.items() if metrics}
    for domain, metrics in _by_domain(result, "first_stage_test_result"):
        rows.append({"": f"{labelled(domain, 'test')}, first stage alone", **metrics})

    protocol, lines = result["protocol"], [_title(result)]
    if rows:
        lines += [
            _table(rows),
            f"Protocol '{protocol['name']}'. Split: {protocol['split']}. Candidates: {protocol['candidates']}.",
            f"Masked at test: {protocol['masked']}. Epoch chosen by {protocol['selected_by']}.",
        ]
        if "test_standard_errors" in result:
            lines.append("The test ranks a fixed sample, of the size max_test_users or max_next_events.")
        if "question" in protocol:
            lines.append(f"Question: {protocol['question']}.")
        lines += [f"  {name}: {meaning}" for name, meaning in shown_groups.items()]
    elif protocol["holdout"] == "none":
        lines.append("Trained on all the data, so nothing is left to score it on.")
    if doubt := doubt_about_epoch(result):
        lines.append(f"Note: {doubt}.")
    return "\n".join(lines)


def _outlook(result: Result) -> str:
    """How good the lists of a run on a log will be, beside those of recent popularity."""
    rows, cutoffs = [], set()
    for domain, questions in _by_domain(result, "outlook"):
        for question, figures in questions.items():
            ours, popular = figures["lists"], figures["recent_popularity"]
            recalls = [name for name in ours if name.startswith("recall@")]
            metric = max(recalls, key=lambda name: int(name.partition("@")[2])) if recalls else next(iter(ours))
            cutoffs.add(metric)
            spell = "{:.1%}".format if recalls else "{:.4f}".format
            title = _QUESTIONS[question] + ("" if domain == MAIN else f" ({domain})")
            rows.append({"": title, result["model"]: spell(ours[metric]), "Popular of late": spell(popular[metric])})
    name, _, length = cutoffs.pop().partition("@")
    measure = f"The share that a list of {length} items holds" if name == "recall" else f"The {name}@{length}"
    source = "the test period" if result["test_result"] else "the latest events, in a trial that had not seen them"
    return f"{_title(result)}\n{measure}, measured on {source}:\n{_table(rows)}"


def closing_words(result: Result) -> str:
    """What a person wants to know when training ends: how good the lists will be, and what to do next."""
    lines = [_outlook(result) if result.get("outlook") else result_table(result)]
    folder = shell_word(result["output_dir"])
    if result.get("outlook") and result["test_result"]:
        lines.append("result.json has all figures. To train on the latest events too, add --holdout=none.")
    lines.append(f"Run folder: {result['output_dir']}")
    if result["servable"]:
        lines.append(f"Next: recbole-mm recommend --run={folder} --k=10 --output=lists.csv")
    return "\n".join(lines)
