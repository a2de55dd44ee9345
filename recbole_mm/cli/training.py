"""The default command, which trains one model."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from recbole_mm.cli.command import Command, add_dataset_arguments, config_files
from recbole_mm.cli.tables import closing_words
from recbole_mm.errors import UserError
from recbole_mm.io.shipped import shipped_models


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        "-m",
        metavar="NAME",
        help=f"{', '.join(shipped_models())}, one of RecBole's (BPR, LightGCN, GRU4Rec ...), "
        "or your own as my_model.py:MyModel",
    )
    add_dataset_arguments(parser)
    parser.add_argument("--resume", metavar="RUN", help="go on with the run in this folder, exactly where it stopped")
    parser.add_argument(
        "--from_run", metavar="RUN", help="go on from this run, or the one served in this folder, on newer data"
    )
    parser.add_argument(
        "--ray_address", metavar="ADDRESS", help="HOST:PORT or auto: train on the nodes of a Ray cluster"
    )


def _start(arguments: Namespace) -> dict[str, Any]:
    from recbole_mm.workflows.resume import resume
    from recbole_mm.workflows.train import run

    arguments.settings |= {"ray_address": arguments.ray_address}
    if arguments.resume is None:
        files = config_files(arguments)
        places = {"output_dir": arguments.output_dir, "from_run": arguments.from_run}
        return run(arguments.model, arguments.dataset, files, arguments.settings, **places)
    if (
        arguments.config_files
        or arguments.from_run
        or Path(arguments.output_dir or arguments.resume) != Path(arguments.resume)
    ):
        raise UserError(
            "--resume goes on in the run's folder under its settings. Drop --config_files, --from_run and --output_dir."
        )
    named = {name: value for name in ("model", "dataset") if (value := getattr(arguments, name))}
    return resume(arguments.resume, named | arguments.settings)


def _run(arguments: Namespace) -> None:
    try:
        result = _start(arguments)
    except (KeyboardInterrupt, OSError) as error:
        for note in getattr(error, "__notes__", [])[-1:]:
            print(note, file=sys.stderr)
        raise
    print(f"\n{closing_words(result)}")


def _add_check_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", "-m", metavar="FILE.py:CLASS", required=True, help="your model, or one of ours")


def _check(arguments: Namespace) -> None:
    from recbole_mm.workflows.check import check

    print("\n".join(f"Passed: {title}" for title in check(arguments.model, arguments.settings)))


CHECK = Command("test that your own model keeps the contract", _add_check_arguments, _check, takes_settings=True)
TRAIN = Command("train and test one model (the default)", _add_arguments, _run, takes_settings=True)
