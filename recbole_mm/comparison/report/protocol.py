"""How a comparison's figures were made, in words."""

from typing import Any

from recbole_mm.comparison.report.scores import Run
from recbole_mm.io.domains import MAIN, unflattened
from recbole_mm.io.results import GROUPS, doubt_about_epoch


def _counts(data: dict[str, Any]) -> str:
    return "; ".join(
        f"{'' if domain == MAIN else f'{domain}: '}{part['users']:,} users, {part['items']:,} items, "
        f"{part['train']:,} / {part['valid']:,} / {part['test']:,} train / valid / test"
        for domain, part in unflattened(data).items()
    )


def describe(runs: list[Run]) -> dict[str, str]:
    """For the runs on one dataset."""
    whole = next((run for run in runs if not run.domain), runs[0]).result
    rules = whole["protocol"]
    seeds = ", ".join(map(str, dict.fromkeys(run.result["seed"] for run in runs)))
    trials = {run.label: run.trials for run in runs if not run.ablation_of}
    budgets = ", ".join(f"{label} {count}" for label, count in trials.items())
    seeded = "" if rules["name"] == "time" else f" (split_seed {rules['split_seed']})"
    lines = {
        "Dataset": f"{runs[0].dataset} ({_counts(whole['data'])})",
        "Split": f"{rules['split']}{seeded}, the same for every model and seed",
        "Candidates": f"{rules['candidates']}; masked at test: {rules['masked']} (protocol '{rules['name']}')",
        "Selection": f"epoch chosen by {rules['selected_by']}; each run is scored once on test",
        "Tuning": f"on validation only; trials: {budgets}" if any(trials.values()) else "none in this comparison",
        "Seeds": seeds,
    }
    if spaces := {run.label: run.space for run in runs if run.space and not run.ablation_of}:
        lines["Search spaces"] = ". ".join(f"{label}: {space}" for label, space in spaces.items())
    if any(run.domain for run in runs):
        lines["Domains"] = "a single-domain model is trained on each domain alone; (joined) marks one trained on both"
    if "question" in rules:
        lines["Question"] = rules["question"]
        lines["Groups"] = ". ".join(f"{name}: {meaning}" for name, meaning in GROUPS.items())
    if doubts := dict.fromkeys(f"for {run.label} {text}" for run in runs if (text := doubt_about_epoch(run.result))):
        lines["Convergence"] = "; ".join(doubts)
    return lines
