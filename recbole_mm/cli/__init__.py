"""The command line: parse, call one workflow, print its result or its error."""

import io
import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence

from recbole_mm import __version__
from recbole_mm.cli import datasets, experiments, operations, serving, training
from recbole_mm.cli.command import parse_settings
from recbole_mm.errors import UserError, interruptible, listing, suggestion

COMMANDS = {
    "train": training.TRAIN,
    "recommend": serving.RECOMMEND,
    "serve": operations.SERVE,
    "runs": operations.RUNS,
    "outcomes": operations.OUTCOMES,
    "export": serving.EXPORT,
    "evaluate": serving.EVALUATE,
    "tune": experiments.TUNE,
    "compare": experiments.COMPARE,
    "check": training.CHECK,
    "prepare": datasets.PREPARE,
    "download": datasets.DOWNLOAD,
}

_SETTINGS_HELP = """\
settings:
  Any setting of RecBole, of recbole_mm or of the model, as --name=value or --name value:
  --data_path=DIR          the folder that holds dataset folders (default: dataset/)
  --modalities=image,text  which modalities to use (default: all that the folder has)
  --epochs=100  --seed=1  --learning_rate=3e-3  --topk=10,20  --eval_args.mode=uni100
"""


def _parser(name: str) -> ArgumentParser:
    command, is_default = COMMANDS[name], name == "train"
    epilog = _SETTINGS_HELP if command.takes_settings else ""
    if is_default:
        epilog += "\ncommands (each has its own --help):\n"
        epilog += "".join(f"  {other:<10} {entry.summary}\n" for other, entry in COMMANDS.items())
        epilog += "\nexample:\n  recbole-mm --model=FREEDOM --dataset=ml-100k\n"
    parser = ArgumentParser(
        prog="recbole-mm" if is_default else f"recbole-mm {name}",
        description="Multimodal and cross-domain recommendation on RecBole." if is_default else command.summary,
        epilog=epilog,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    command.add_arguments(parser)
    return parser


def _at_home(word: str) -> str:
    """A shell leaves the ~ of --output=~/lists.csv as it is."""
    flag, _, value = word.partition("=")
    return f"{flag}={os.path.expanduser(value)}" if flag.startswith("--") and value.startswith("~/") else word


def _dispatch(words: list[str]) -> None:
    name = "train" if words[0].startswith("-") else words.pop(0)
    if name not in COMMANDS:
        raise UserError(f"There is no command {name!r}.{suggestion(name, COMMANDS)} Commands: {listing(COMMANDS)}.")
    parser = _parser(name)
    arguments, rest = parser.parse_known_args([_at_home(word) for word in words])
    options = [f"--{option}" for option in vars(arguments)]
    if rest and not COMMANDS[name].takes_settings:
        option = rest[0].partition("=")[0]
        raise UserError(f"{name} has no option {option}.{suggestion(option, options)}")
    arguments.settings = parse_settings(rest)
    datasets.offering_download(COMMANDS[name].run, arguments)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interruptible():
            _dispatch(list(sys.argv[1:] if argv is None else argv) or ["--help"])
    except (UserError, ModuleNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"error: out of memory. {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        return 141
    except OSError as error:
        print(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0
