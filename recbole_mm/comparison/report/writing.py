"""Putting a comparison's tables and figures together, and writing its files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_mm.comparison.report.accuracy import groups_table, models_table, variants_table
from recbole_mm.comparison.report.charts import Chart, charts
from recbole_mm.comparison.report.examples import examples
from recbole_mm.comparison.report.layout import Table
from recbole_mm.comparison.report.page import render
from recbole_mm.comparison.report.protocol import describe
from recbole_mm.comparison.report.runs import FIRST_STAGE, Run, by_dataset, by_stage, split_by
from recbole_mm.comparison.report.scores import for_a_file, group_columns
from recbole_mm.comparison.report.standing import Standing
from recbole_mm.comparison.report.tables import datasets_table, efficiency_table, settings_table
from recbole_mm.io.escaping import latex, markdown, plain, write_csv
from recbole_mm.io.files import read_json, replacing, write_json, write_text
from recbole_mm.io.results import MAIN_STUDY, NEW_ITEMS

_ON_THE_CONSOLE = ("results", "groups")

Protocol = Mapping[str, str]


def _tables(main: Standing, on_new_items: Standing | None) -> Iterator[Table]:
    yield models_table(main, "results", "Test accuracy, as the mean over seeds.")
    if group_columns(main.runs):
        yield groups_table(main)
    if any(run.variant_of for run in main.runs):
        yield variants_table(main)
    if on_new_items:
        caption = "Test accuracy on items that have no training row, ranked among themselves."
        yield models_table(on_new_items, "new-items", caption)
    models = [run for run in main.runs if not run.variant_of] or main.runs
    yield efficiency_table(models)
    yield datasets_table(models)
    yield settings_table([run for run in models if run.stages != FIRST_STAGE])


def _forget_stale_parts(folder: Path, names: list[str]) -> None:
    """Delete what an earlier report wrote and this one lacks, so that a paper cannot include it."""
    listed = folder / "report.json"
    earlier = read_json(listed).get("files", []) if listed.is_file() else []
    for path in (*folder.glob("tables/*"), *folder.glob("figures/*")):
        name = path.relative_to(folder).as_posix()
        if name in earlier and name not in names:
            path.unlink()
    write_json(listed, {"files": names})


def _write_parts(folder: Path, tables: list[Table], figures: list[Chart], runs: list[Run]) -> None:
    """Write each table and figure for a paper, with its numbers beside it."""
    parts: dict[str, bytes | pd.DataFrame] = {}
    for table in tables:
        parts |= {f"tables/{table.name}.tex": table.latex().encode(), f"tables/{table.name}.csv": table.numbers}
    for figure in figures:
        parts |= {f"figures/{figure.name}.pdf": figure.pdf, f"figures/{figure.name}.csv": figure.numbers}
    _forget_stale_parts(folder, list(parts))
    for name, content in parts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, bytes):
            with replacing(folder / name) as partial:
                partial.write_bytes(content)
        else:
            write_csv(folder / name, for_a_file(content, runs))


def _as_latex(protocols: list[Protocol], table: Table) -> str:
    comments = [f"% {latex(f'{name}: {text}')}\n" for protocol in protocols for name, text in protocol.items()]
    return "".join(comments) + table.latex()


def _as_markdown(protocols: list[Protocol], tables: list[Table]) -> str:
    blocks = ["\n".join(f"- **{name}:** {markdown(text)}" for name, text in own.items()) for own in protocols]
    for table in tables:
        blocks += [table.markdown(), markdown(table.legend)]
    return "\n\n".join(blocks) + "\n"


def _as_text(protocols: list[Protocol], tables: list[Table]) -> str:
    blocks = ["\n".join(plain(f"{name}: {text}") for name, text in own.items()) for own in protocols]
    for table in tables:
        blocks += [table.terminal(), plain(table.legend)]
    return "\n\n".join(blocks)


def write_report(folder: Path, runs: list[Run], failures: Mapping[str, str], reference: str | None) -> dict[str, Any]:
    """Return the rows of `results.csv` and `significance.csv`, and the text for the console."""
    rows = by_stage(runs)
    studies = split_by(rows, lambda run: run.study)
    main = Standing(studies[MAIN_STUDY], reference)
    tables = list(_tables(main, Standing(studies[NEW_ITEMS], reference) if NEW_ITEMS in studies else None))
    figures = list(charts(rows, main))
    datasets = by_dataset(main.runs)
    protocols: list[Protocol] = [describe(own) for own in datasets.values()]
    if failures:
        protocols[-1] = {**protocols[-1], "Failed and left out": "; ".join(failures)}

    needless = ["dataset"] if len(datasets) == 1 else []
    results, tests = (for_a_file(numbers, rows).drop(columns=needless) for numbers in (main.results, main.tests))
    write_csv(folder / "results.csv", results)
    write_csv(folder / "significance.csv", tests)
    _write_parts(folder, tables, figures, rows)
    write_text(folder / "results.tex", _as_latex(protocols, tables[0]))
    write_text(folder / "results.md", _as_markdown(protocols, tables))
    page = render(
        datasets=list(datasets),
        protocols=protocols,
        failures=failures,
        tables=tables,
        figures=figures,
        examples=list(examples(main.runs)),
        tests=main.tests.to_dict("records"),
        runs=[run for run in rows if run.stages != FIRST_STAGE],
    )
    write_text(folder / "report.html", page)
    text = _as_text(protocols, [table for table in tables if table.name in _ON_THE_CONSOLE])
    return {"results": results.to_dict("records"), "tests": tests.to_dict("records"), "table": text}
