"""The outputs of a comparison, made from its finished runs."""

from pathlib import Path
from typing import Any

from recbole_mm.io.escaping import write_csv
from recbole_mm.io.files import write_text
from recbole_mm.report.page import render
from recbole_mm.report.scores import Run, group_columns, metric_columns, results_table
from recbole_mm.report.significance import reference_model, significance_table
from recbole_mm.report.tables import Summary


def write_report(folder: Path, runs: list[Run], failures: dict[str, str]) -> dict[str, Any]:
    results = results_table(runs)
    reference = reference_model(runs, results)
    tests = significance_table(runs, reference)
    summary = Summary.create(runs, results, metric_columns(runs) + group_columns(runs), tests, reference)
    if failures:
        summary.protocol["Failed and left out"] = "; ".join(failures)
    write_csv(folder / "results.csv", results)
    write_csv(folder / "significance.csv", tests)
    write_text(folder / "results.md", summary.markdown())
    write_text(folder / "results.tex", summary.latex())
    write_text(folder / "report.html", render(runs, results, summary, tests, failures))
    return {"results": results.to_dict("records"), "tests": tests.to_dict("records"), "table": summary.terminal()}
