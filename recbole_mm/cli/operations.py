"""The commands that run a service."""

from argparse import ArgumentParser, Namespace
from typing import Any

from recbole_mm.cli.command import Command
from recbole_mm.cli.serving import add_catalogue_arguments
from recbole_mm.errors import shell_word
from recbole_mm.io.files import comma_list


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _add_serve_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--run", required=True, metavar="RUN", help="a run folder, or a folder of runs whose newest sound one is served"
    )
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs a token in RECBOLE_MM_TOKEN")
    parser.add_argument("--port", type=int, default=8000, help="(default: 8000)")
    parser.add_argument("--workers", type=int, default=1, help="processes, which share the arrays (default: 1)")
    parser.add_argument("--trace", metavar="FILE", help="append each answer, with its user, to this JSON Lines file")
    add_catalogue_arguments(parser, "target")


def _serve(arguments: Namespace) -> None:
    from recbole_mm.workflows.serve import serve

    serve(**_given(arguments, "run", "host", "port", "workers", "domain", "new_items", "trace"))


def _add_runs_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--run", required=True, metavar="FOLDER", help="the folder of runs that `serve` is given")
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--accept", metavar="NAME", help="let this run pass, though it was held back or rolled back")
    change.add_argument("--roll_back", action="store_true", help="go back one run, until a newer one passes")
    change.add_argument("--pin", metavar="NAME", help="serve this run, whatever newer ones there are")
    change.add_argument("--unpin", action="store_true", help="serve the newest run that passed again")
    change.add_argument("--keep", type=int, metavar="N", help="delete all but the N newest, the served and the pinned")


def _runs(arguments: Namespace) -> None:
    from recbole_mm.workflows.runs import manage_runs

    runs = manage_runs(**_given(arguments, "run", "accept", "roll_back", "pin", "unpin", "keep"))
    _print_table(
        [["run", "finished", "status"], *([run.name, f"{run.finished:%Y-%m-%d %H:%M}", run.status] for run in runs)]
    )
    newest = runs[0]
    if newest.reason:
        print(newest.reason)
    if newest.status == "held back":
        folder, name = shell_word(arguments.run), shell_word(newest.name)
        print(f"If that is intended: recbole-mm runs --run={folder} --accept={name}")


def _add_outcomes_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trace", required=True, nargs="+", action="extend", metavar="FILE", help="what `serve --trace` wrote, or .gz"
    )
    parser.add_argument("--interactions", required=True, metavar="FILE", help="a later export of the events")
    parser.add_argument(
        "--run", required=True, metavar="RUN", help="a run or a folder of runs; the export is read as its data was"
    )
    parser.add_argument(
        "--hours", type=float, default=24, help="how long after an answer an event counts (default: 24)"
    )
    parser.add_argument(
        "--events",
        type=comma_list,
        metavar="KINDS",
        help="the kinds that count (default: the targets, or all positive)",
    )
    parser.add_argument("--timezone", metavar="NAME", help="of an export in local time, as in Europe/Berlin")
    parser.add_argument("--domain", metavar="NAME", help="source or target, for two domains (default: target)")


def _outcomes(arguments: Namespace) -> None:
    from recbole_mm.workflows.outcomes import outcomes

    found = outcomes(**_given(arguments, "trace", "interactions", "run", "hours", "events", "timezone", "domain"))
    print(f"How often a user took a listed item within {arguments.hours:g} hours of the answer, with 95% intervals:")
    rows = [["run", "basis", "users", "answers", "answers with an item taken", "listed items taken"]]
    for group in found.groups:
        shares = (f"{share:.2%} ({low:.2%} to {high:.2%})" for share, low, high in (group.hit_rate, group.item_rate))
        rows.append([group.run, group.basis, f"{group.users:,}", f"{group.answers:,}", *shares])
    _print_table(rows)
    if found.difference:
        first, second = dict.fromkeys(group.run for group in found.groups)
        points, low, high = (100 * share for share in found.difference)
        print(
            f"{second} minus {first}, in answers with an item taken: {points:+.2f} points ({low:+.2f} to {high:+.2f})"
        )
    for note in found.notes:
        print(note)


def _print_table(rows: list[list[str]]) -> None:
    """Without a library, which a machine that only serves does not have."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


SERVE = Command("answer requests for lists over HTTP", _add_serve_arguments, _serve)
RUNS = Command("list a folder of runs; accept, roll back, pin or delete some", _add_runs_arguments, _runs)
OUTCOMES = Command("how often the items that were served were then taken", _add_outcomes_arguments, _outcomes)
