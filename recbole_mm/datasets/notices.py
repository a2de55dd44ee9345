"""The fates of settings and files that are known only once the data has been read."""

import logging
import re
from collections.abc import Iterator

from recbole_mm.datasets.dataset import Dataset
from recbole_mm.errors import UserError, listing

_FILTERS = ("val_interval", "user_inter_num_interval", "item_inter_num_interval", "rm_dup_inter")
_ORDERING = ("eval_args.order", "eval_args.group_by")
_NOT_DATA = re.compile(r"^\.|readme|licen[cs]e|\.(ya?ml|md|rst|pdf|html|py|ipynb|sh|log|ini)$|^thumbs\.db$", re.I)

logger = logging.getLogger(__name__)


def _split_settings(dataset: Dataset, given: set[str]) -> Iterator[str]:
    config = dataset.config
    arguments = config["eval_args"]
    if "alias_of_item_id" in given and config["alias_of_item_id"]:
        yield "alias_of_item_id names a modality's ids. Unlike in RecBole, ids that only it has are no candidates."
    if dataset.keeps_named_files:
        for name in sorted(given & {*_FILTERS, *_ORDERING, "eval_args.split", "filter_inter_by_user_or_item"}):
            yield (
                f"{name} has no effect: as in RecBole, the files of benchmark_filename are used as they are. "
                "rework_split_files=true filters and splits them."
            )
    if isinstance(dataset.split_rule, dict):
        if "valid_share" in given:
            yield "valid_share has no effect: eval_args.split makes the validation split."
        if "LS" in dataset.split_rule and "eval_args.group_by" in given:
            yield "eval_args.group_by has no effect: leaving one out always groups by user."
        if arguments["order"] == "RO" and "seed" in given and "split_seed" not in given:
            yield f"seed changes training, and does not choose the split. split_seed ({config['split_seed']}) does."
        return
    if dataset.has_validation and "valid_share" in given:
        yield "valid_share has no effect: the files have a validation split."
    is_drawn = config["cold_start_share"] or config["new_item_share"]
    draws = (
        not (dataset.has_validation or config["protocol"] == "time")
        or set(arguments["mode"].values()) != {"full"}
        or config["shuffle_modalities"]
        or config["missing_modalities"]
        or is_drawn
        or dataset.user_num - 1 > (config["max_valid_users"] or dataset.user_num)
    )
    wishes = given & {*_ORDERING, *(() if draws else ("split_seed",))}
    if wishes and not dataset.keeps_named_files:
        raise UserError(
            f"Setting {min(wishes)}: {dataset.folder} has a split of its own, which this would not change. To split "
            "it anew, also give eval_args.split, as in --eval_args.split='{RS: [8, 1, 1]}'."
        )
    if "split_seed" in given and not is_drawn:
        yield "split_seed does not change the split between training and test, which is the files' own."


def _unread_files(dataset: Dataset, takes_content: bool) -> Iterator[str]:
    read = set(dataset.files_read)
    if takes_content:
        files = dataset.modality_files()
        read |= {path for name in dataset.modality_names() for path in files.sources(name)}
    names = sorted(
        path.name
        for path in dataset.folder.iterdir()
        if path.is_file() and path not in read and not _NOT_DATA.search(path.name)
    )
    hints = {
        "benchmark_filename names the files of a split.": any(name.endswith((".inter", ".txt")) for name in names),
        "modalities and modality_files name content.": takes_content,
    }
    if names:
        hint = "".join(f" {text}" for text, applies in hints.items() if applies)
        interactions = listing(path.name for path in dataset.interaction_files)
        yield f"{dataset.folder.name}: read {interactions}; skipped as unused: {listing(names)}.{hint}"


def report_data_fates(dataset: Dataset, given: set[str], takes_content: bool) -> None:
    """Name each of the `given` settings and each file that this data leaves unused, or refuse the setting."""
    for notice in (*_split_settings(dataset, given), *_unread_files(dataset, takes_content)):
        logger.warning("%s", notice)
