"""The outputs of a comparison, made from its finished runs."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_mm.comparison.report.charts import Chart, charts
from recbole_mm.comparison.report.layout import Table
from recbole_mm.comparison.report.page import render
from recbole_mm.comparison.report.protocol import describe
from recbole_mm.comparison.report.scores import Run, split_by
from recbole_mm.comparison.report.tables import Standing, efficiency_table
from recbole_mm.io.escaping import latex, markdown, plain, write_csv
from recbole_mm.io.files import read_json, replacing, write_json, write_text
from recbole_mm.io.results import MAIN_STUDY, NEW_ITEMS


def _write_parts(folder: Path, tables: list[Table], figures: list[Chart]) -> None:
    """Those that an earlier report wrote and this one lacks go, so that a paper cannot include a stale one."""
    parts: dict[str, bytes | pd.DataFrame] = {}
    for table in tables:
        parts |= {f"tables/{table.name}.tex": table.latex().encode(), f"tables/{table.name}.csv": table.numbers}
    for figure in figures:
        parts |= {f"figures/{figure.name}.pdf": figure.pdf, f"figures/{figure.name}.csv": figure.numbers}
    earlier = read_json(listed).get("files", []) if (listed := folder / "report.json").is_file() else []
    for path in (*folder.glob("tables/*"), *folder.glob("figures/*")):
        if (name := path.relative_to(folder).as_posix()) in earlier and name not in parts:
            path.unlink()
    write_json(listed, {"files": list(parts)})
    for name, content in parts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, bytes):
            with replacing(folder / name) as partial:
                partial.write_bytes(content)
        else:
            write_csv(folder / name, content)


def write_report(folder: Path, runs: list[Run], failures: Mapping[str, str], reference: str | None) -> dict[str, Any]:
    studies = split_by(runs, lambda run: run.study)
    main = Standing.of(studies[MAIN_STUDY], reference)
    protocols = [describe(own) for own in split_by(main.runs, lambda run: run.dataset).values()]
    if failures:
        protocols[-1]["Failed and left out"] = "; ".join(failures)
    tables = [main.main("results", "Test accuracy, as the mean over seeds.")]
    tables += [main.variants()] if any(run.ablation_of for run in main.runs) else []
    if NEW_ITEMS in studies:
        caption = "Test accuracy on items that have no training row, ranked among themselves."
        tables.append(Standing.of(studies[NEW_ITEMS], reference).main("new-items", caption))
    tables.append(efficiency_table([run for run in main.runs if not run.ablation_of]))
    figures = list(charts(runs, main.references))

    results, tests = (table.drop(columns=["dataset"] * (len(protocols) == 1)) for table in (main.results, main.tests))
    write_csv(folder / "results.csv", results)
    write_csv(folder / "significance.csv", tests)
    _write_parts(folder, tables, figures)
    lines = [[plain(f"{name}: {text}") for name, text in protocol.items()] for protocol in protocols]
    notes = "".join(f"% {latex(line)}\n" for line in (*chain(*lines), tables[0].legend))
    write_text(folder / "results.tex", notes + tables[0].latex())
    blocks = ["\n".join(f"- **{name}:** {markdown(text)}" for name, text in own.items()) for own in protocols]
    blocks += [part for table in tables for part in (table.markdown(), markdown(table.legend))]
    write_text(folder / "results.md", "\n\n".join(blocks) + "\n")
    page = {"protocols": protocols, "tables": tables, "figures": figures, "tests": main.tests.to_dict("records")}
    write_text(folder / "report.html", render(datasets=list(main.references), runs=runs, failures=failures, **page))
    shown = [*map("\n".join, lines), tables[0].terminal(), plain(tables[0].legend)]
    return {"results": results.to_dict("records"), "tests": tests.to_dict("records"), "table": "\n\n".join(shown)}
