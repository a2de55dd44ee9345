"""The commands that work from a finished run."""

import io
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from recbole_mm.cli.command import Command
from recbole_mm.cli.tables import result_table
from recbole_mm.io.domains import labelled, unflattened
from recbole_mm.io.files import comma_list

_IDS = (
    ("users", "lists for these users, as in a,b (default: all users)"),
    ("history", "a new user's items, or with --users fresh ones", "the same, from a table of events"),
    ("similar_to", "the items nearest to each of these"),
    ("together_with", "the items that are taken with each of these"),
    ("allow", "recommend only these items"),
    ("block", "never recommend these items"),
    ("candidates", "rank these items, and drop none"),
)


def _cap(text: str) -> tuple[str, int]:
    column, _, count = text.rpartition("=")
    if not (column and count.isdecimal()):
        raise ArgumentTypeError("write a column and a number, as in parent=1")
    return column, int(count)


def _add_run(parser: ArgumentParser) -> None:
    parser.add_argument("--run", required=True, metavar="RUN", help="a run folder")


def add_catalogue_arguments(parser: ArgumentParser, default_domain: str) -> None:
    parser.add_argument(
        "--domain", metavar="NAME", help=f"source or target, for two domains (default: {default_domain})"
    )
    parser.add_argument(
        "--new_items",
        type=comma_list,
        action="extend",
        metavar="FILES",
        help="items to add or update: a table like that of `prepare --items`, a folder of pictures, or vectors",
    )


def _add_ids(group: Any, name: str, text: str, file_text: str = "the same, from a file with one id a line") -> None:
    group.add_argument(f"--{name}", type=comma_list, action="extend", metavar="IDS", help=text)
    group.add_argument(f"--{name}_file", type=Path, metavar="FILE", help=file_text)


def _add_recommend_arguments(parser: ArgumentParser) -> None:
    _add_run(parser)
    for name, *texts in _IDS:
        _add_ids(parser.add_mutually_exclusive_group(), name, *texts)
    parser.add_argument("--k", type=int, help="the length of a list (default: 10, or all candidates)")
    parser.add_argument(
        "--where", action="append", metavar="CONDITION", help="as in category=Kitchen, 'price<=20' or 'title~mug'"
    )
    parser.add_argument(
        "--cap", type=_cap, action="append", metavar="COLUMN=N", help="at most N items of a list share a value"
    )
    parser.add_argument(
        "--with", type=comma_list, action="extend", metavar="COLUMNS", help="the items' columns, reason or basis"
    )
    parser.add_argument(
        "--exclude",
        metavar="WHICH",
        help="a user's own items to leave out: known (all), target, train+valid, train or none (default: the run's)",
    )
    parser.add_argument("--cart", action="store_true", help="one list for all of --similar_to or --together_with")
    parser.add_argument("--novelty", type=float, metavar="X", help="0 to 1: popular items give way to others that fit")
    parser.add_argument("--new_places", type=int, metavar="N", help="keep N places, every second one, for new items")
    parser.add_argument(
        "--unknown",
        choices=("popular", "error"),
        default="popular",
        help="unknown users get what is popular and unknown items are skipped (the default), or they are errors",
    )
    add_catalogue_arguments(parser, "target")
    parser.add_argument(
        "--ray_address", metavar="ADDRESS", help="HOST:PORT or auto: divide the users over a Ray cluster"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--output", metavar="FILE", help="a .csv, .parquet or .jsonl file (default: the terminal)")
    output.add_argument(
        "--format", choices=("table", "csv", "jsonl"), default="table", help="for the terminal or a pipe"
    )


def _recommend(arguments: Namespace) -> None:
    from recbole_mm.workflows.recommend import recommend

    given = vars(arguments)
    ids = {name: given[f"{name}_file"] or given[name] for name, *_ in _IDS}
    options = {name: given[name] for name in ("k", "exclude", "unknown", "where", "domain", "new_items", "output")}
    options |= {name: given[name] for name in ("cart", "novelty", "new_places", "ray_address")}
    lists = recommend(arguments.run, **ids, **options, cap=dict(arguments.cap or ()), with_=given["with"])
    if arguments.output:
        print(f"Wrote {len(lists):,} rows to {arguments.output}")
    else:
        if arguments.format != "table" and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        lists.print(sys.stdout, arguments.format)


def _add_export_arguments(parser: ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument("--output", required=True, metavar="DIR", help="a new folder")
    add_catalogue_arguments(parser, "a subfolder for each")


def _export(arguments: Namespace) -> None:
    from recbole_mm.workflows.export import export

    content = export(arguments.run, arguments.output, domain=arguments.domain, new_items=arguments.new_items)
    for domain, size in unflattened(content).items():
        print(
            f"Wrote {size['users']:,} users and {size['items']:,} items, {size['width']} numbers each, "
            f"to {Path(arguments.output, labelled(domain, ''))}"
        )
    if content["second_stage_left_out"]:
        print("These are the first stage's vectors. `recommend` ranks their best items again, so its lists differ.")


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    _add_run(parser)
    parser.add_argument("--output", metavar="FILE", help="also write the result as JSON")
    parser.epilog = (
        "settings:\n  --metrics=Recall,MRR,ItemCoverage  --topk=5,50  --eval_args.mode=uni100  --protocol=recbole\n"
        "  --data_path=DIR  where the dataset is now, if it has moved\n"
        "  --model=my_model.py:MyModel  the code of your own model, which a run folder does not hold\n"
    )


def _evaluate(arguments: Namespace) -> None:
    from recbole_mm.workflows.evaluate import evaluate

    print(result_table(evaluate(arguments.run, arguments.settings, output=arguments.output)))


RECOMMEND = Command("ranked lists from a run folder, for new users and items too", _add_recommend_arguments, _recommend)
EXPORT = Command("write a run's user and item vectors", _add_export_arguments, _export)
EVALUATE = Command(
    "score a run under other metrics or protocols", _add_evaluate_arguments, _evaluate, takes_settings=True
)
