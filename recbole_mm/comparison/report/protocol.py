"""How a comparison's figures were made, in words."""

from recbole_mm.comparison.report.runs import Run, Tuning, split_by
from recbole_mm.comparison.report.tables import counts_of
from recbole_mm.io.domains import PAIR
from recbole_mm.io.results import doubt_about_epoch


def _sizes(runs: list[Run]) -> str:
    parts = []
    for domain, counts in counts_of(runs).items():
        name = runs[0].domains[domain].name
        sizes = (
            f"{counts['users']:,} users, {counts['items']:,} items, "
            f"{counts['train']:,} / {counts['valid']:,} / {counts['test']:,} train / valid / test"
        )
        parts.append(f"{name}: {sizes}" if name else sizes)
    return "; ".join(parts)


def _tuning(models: dict[str, Tuning]) -> str:
    """It says "none" only if no model has any setting but its defaults."""
    parts = []
    if any(tuning.trials for tuning in models.values()):
        budgets = ", ".join(f"{model} {tuning.trials}" for model, tuning in models.items())
        parts.append(f"on validation only; trials: {budgets}")
    parts += [f"{model} was tuned earlier, {tuning.earlier}" for model, tuning in models.items() if tuning.earlier]
    first, *others = models.values()
    common = [setting for setting in first.given if all(setting in other.given for other in others)]
    if common:
        parts.append(f"given to all models: {', '.join(common)}")
    for model, tuning in models.items():
        if own := [setting for setting in tuning.given if setting not in common]:
            parts.append(f"given to {model}: {', '.join(own)}")
    return "; ".join([*parts, "all else is default"]) if parts else "none; every model has its defaults"


def _domains(runs: list[Run]) -> str:
    source, target = (runs[0].domains[domain].name for domain in PAIR)
    parts = [] if (source, target) == PAIR else [f"{source} is the source, and {target} the target"]
    if any(run.only_domain for run in runs):
        parts.append("a single-domain model is trained on each domain alone")
    if any("joined" in run.notes for run in runs):
        parts.append("(joined) marks a single-domain model that is trained on both")
    return "; ".join(parts)


def _second_stage(runs: list[Run]) -> str:
    having = dict.fromkeys(run.entry for run in runs if run.has_second_stage)
    if not having:
        return ""
    lacking = [run.entry for run in runs if run.entry not in having]
    if not lacking:
        return "every model has one; rows marked (first stage) leave it out"
    return f"only {', '.join(having)}; the other models are compared with the first stage alone"


def _convergence(runs: list[Run]) -> str:
    by_doubt = split_by(runs, lambda run: doubt_about_epoch(run.result))
    return "; ".join(
        f"for {', '.join(dict.fromkeys(run.entry for run in own))} {doubt}" for doubt, own in by_doubt.items() if doubt
    )


def describe(runs: list[Run]) -> dict[str, str]:
    """For the runs on one dataset."""
    rules = next((run for run in runs if not run.only_domain), runs[0]).result["protocol"]
    models = [run for run in runs if not run.variant_of] or runs
    seeded = "" if runs[0].is_on_a_log else f" (split_seed {rules['split_seed']})"
    spaces = {run.entry: run.tuning.space for run in models if run.tuning.space}
    lines = {
        "Dataset": f"{runs[0].dataset} ({_sizes(runs)})",
        "Domains": _domains(runs) if len(runs[0].domains) > 1 else "",
        "Split": f"{rules['split']}{seeded}, the same for every model and seed",
        "Question": rules.get("question", ""),
        "Candidates": f"{rules['candidates']}; masked at test: {rules['masked']} (protocol '{rules['name']}')",
        "Selection": f"epoch chosen by {rules['selected_by']}; each run is scored once on test",
        "Second stage": _second_stage(models),
        "Tuning": _tuning({run.entry: run.tuning for run in models}),
        "Search spaces": ". ".join(f"{model}: {space}" for model, space in spaces.items()),
        "Seeds": ", ".join(dict.fromkeys(str(run.seed) for run in runs)),
        "Convergence": _convergence(runs),
    }
    return {name: text for name, text in lines.items() if text}
