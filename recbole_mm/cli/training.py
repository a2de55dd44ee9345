"""The default command, which trains one model."""

from argparse import ArgumentParser, Namespace

from recbole_mm.cli.command import Command, add_dataset_arguments, config_files
from recbole_mm.cli.tables import result_table
from recbole_mm.data.shipped import shipped_models


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        "-m",
        metavar="NAME",
        help=f"{', '.join(shipped_models())}, or one of RecBole's general recommenders (BPR, LightGCN ...)",
    )
    add_dataset_arguments(parser)


def _run(arguments: Namespace) -> None:
    from recbole_mm.workflows.train import run

    result = run(
        arguments.model, arguments.dataset, config_files(arguments), arguments.settings, output_dir=arguments.output_dir
    )
    print(f"\n{result_table(result)}\nRun folder: {result['output_dir']}")


TRAIN = Command("train and test one model (the default)", _add_arguments, _run, takes_settings=True)
