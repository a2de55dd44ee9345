"""The commands that train many times: `tune` and `compare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from recbole_mm.cli.command import Command, add_dataset_arguments, comma_list, config_files
from recbole_mm.cli.tables import result_table
from recbole_mm.errors import UserError

_SEARCH_OPTIONS = ("num_samples", "search", "grace_epochs", "ray_address", "cpus_per_trial", "gpus_per_trial")


def _add_search_arguments(parser: ArgumentParser, samples_help: str, address_help: str) -> None:
    parser.add_argument("--num_samples", type=int, metavar="N", help=samples_help)
    parser.add_argument(
        "--search", metavar="HOW", help="grid, random or bayes (default: random with num_samples, else grid)"
    )
    parser.add_argument(
        "--grace_epochs", type=int, metavar="N", help="epochs before ASHA may stop a trial; 0: never (default: 10)"
    )
    parser.add_argument("--ray_address", metavar="ADDRESS", help=address_help)
    parser.add_argument("--cpus_per_trial", type=int, metavar="N", help="default: the cores are divided evenly")
    parser.add_argument("--gpus_per_trial", type=float, metavar="SHARE", help="0 to 1 (default: 1 if there are GPUs)")


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The options that were given. The workflows hold the defaults."""
    values = {name: getattr(arguments, name) for name in (*names, *_SEARCH_OPTIONS, "output_dir")}
    return {name: value for name, value in values.items() if value is not None}


def _add_tune_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", "-m", metavar="NAME", help="one of ours, or one of RecBole's general recommenders")
    add_dataset_arguments(parser)
    parser.add_argument(
        "--params_file", metavar="FILE", help="a search space in RecBole's format (default: the model's)"
    )
    _add_search_arguments(
        parser,
        "the total number of trials (default: the whole grid, or else 20)",
        "HOST:PORT or auto, to join a cluster (default: a private Ray on this machine)",
    )


def _tune(arguments: Namespace) -> None:
    from recbole_mm.workflows.trials import in_words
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
    parser.add_argument("--seeds", type=seed_list, metavar="1,2,3", help="they change training, never the split")
    parser.add_argument(
        "--ablate", action="store_true", help="add each multimodal model with one modality, and with shuffled features"
    )
    _add_search_arguments(
        parser,
        "first tune each model with this many trials (default: no tuning)",
        "local, auto or HOST:PORT, to train several runs at once on Ray",
    )


def _compare(arguments: Namespace) -> None:
    from recbole_mm.workflows.compare import compare

    options = _options(arguments, "seeds", "ablate")
    outcome = compare(arguments.models, arguments.dataset, config_files(arguments), arguments.settings, **options)
    print(f"\n{outcome['table']}\nReport: {Path(outcome['output_dir']) / 'report.html'}")
    if outcome["failures"]:
        title, cause = next(iter(outcome["failures"].items()))
        raise UserError(f"{len(outcome['failures'])} failed and are left out. {title}: {cause}")


TUNE = Command("search a model's settings on Ray Tune", _add_tune_arguments, _tune, takes_settings=True)
COMPARE = Command("put several models in one table and report", _add_compare_arguments, _compare, takes_settings=True)
