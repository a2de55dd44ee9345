"""The commands that train many times: `tune` and `compare`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from recbole_mm.cli.command import Command, add_dataset_arguments, config_files
from recbole_mm.cli.tables import result_table
from recbole_mm.errors import UserError
from recbole_mm.io.files import comma_list
from recbole_mm.tuning.options import SearchOptions


def _add_search_arguments(parser: ArgumentParser) -> None:
    for option in fields(SearchOptions):
        parser.add_argument(f"--{option.name}", metavar=option.name.rpartition("_")[2].upper(), **option.metadata)


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The options that were given. The workflows hold the defaults."""
    values = {name: getattr(arguments, name) for name in (*names, *asdict(SearchOptions()), "output_dir")}
    return {name: value for name, value in values.items() if value is not None}


def _add_tune_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", "-m", metavar="NAME", help="one of ours, or one of RecBole's general recommenders")
    add_dataset_arguments(parser)
    parser.add_argument(
        "--params_file", metavar="FILE", help="a search space in RecBole's format (default: the model's)"
    )
    _add_search_arguments(parser)


def _tune(arguments: Namespace) -> None:
    from recbole_mm.tuning.progress import in_words
    from recbole_mm.workflows.tune import tune

    options = _options(arguments, "params_file")
    outcome = tune(arguments.model, arguments.dataset, config_files(arguments), arguments.settings, **options)
    folder = Path(outcome["output_dir"])
    print(f"\nBest on validation: trial {outcome['best_trial']} ({in_words(outcome['best_params'])})")
    print(result_table(outcome["best"]))
    print(f"Settings: {folder / 'best.yaml'}\nTrials: {folder / 'trials.csv'}\nRun folder: {folder / 'best'}")


def seed_list(text: str) -> list[int]:
    return [int(part) for part in comma_list(text)]


def _add_compare_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        type=comma_list,
        default=[],
        metavar="A,B",
        help="ours and RecBole's general recommenders; --BPR.learning_rate=0.01 sets something for one of them",
    )
    add_dataset_arguments(parser)
    parser.add_argument("--datasets", type=comma_list, metavar="X,Y", help="several datasets, side by side")
    parser.add_argument("--reference", metavar="NAME", help="your model, against which every other is tested")
    parser.add_argument(
        "--experiment", metavar="FILE", help="a YAML file with all of this, and with variants, sweeps and protocols"
    )
    parser.add_argument("--seeds", type=seed_list, metavar="1,2,3", help="they change training, never the split")
    parser.add_argument(
        "--ablate", action="store_true", help="add each multimodal model with one modality, and with shuffled features"
    )
    _add_search_arguments(parser)


def _compare(arguments: Namespace) -> None:
    from recbole_mm.workflows.compare import compare

    options = _options(arguments, "seeds", "ablate", "datasets", "reference", "experiment")
    outcome = compare(arguments.models, arguments.dataset, config_files(arguments), arguments.settings, **options)
    print(f"\n{outcome['table']}\nReport: {Path(outcome['output_dir']) / 'report.html'}")
    if outcome["failures"]:
        title, cause = next(iter(outcome["failures"].items()))
        raise UserError(f"{len(outcome['failures'])} failed and are left out. {title}: {cause}")


TUNE = Command("search a model's settings on Ray Tune", _add_tune_arguments, _tune, takes_settings=True)
COMPARE = Command("put several models in one table and report", _add_compare_arguments, _compare, takes_settings=True)
