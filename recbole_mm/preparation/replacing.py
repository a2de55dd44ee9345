"""Replacing a prepared folder without losing an input, or anything that its user has added."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from recbole_mm.errors import UserError, listing
from recbole_mm.io.files import read_yaml, write_text, write_yaml
from recbole_mm.io.layouts import PHASES
from recbole_mm.io.staging import is_vacant
from recbole_mm.preparation.writing import FORMAT, RECIPE

_ABOUT = ("format", "split", "cuts", "users", "items", "interactions", "modalities", "written", *RECIPE)


def _config(folder: Path) -> Path:
    return folder / f"{folder.name}.yaml"


def check_replaceable(folder: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Refuse to replace a folder unasked, or one that holds an input or anything but an earlier result of `prepare`."""
    if is_vacant(folder):
        return
    if inside := [path for path in inputs if path.resolve().is_relative_to(folder.resolve())]:
        raise UserError(f"{inside[0]} is an input, and would be replaced with {folder}. Choose another --dataset.")
    if not overwrite:
        raise UserError(f"{folder} exists. Choose another --dataset, or replace it with --overwrite.")
    config = _config(folder)
    about = read_yaml(config).get("about") if config.is_file() else None
    if not isinstance(about, dict) or about.get("format") not in range(1, FORMAT + 1):
        raise UserError(f"{folder} was not written by this version of `prepare`, so --overwrite leaves it alone.")
    if foreign := sorted(
        {path.name for path in folder.iterdir()} - {config.name, ".DS_Store", *about.get("written", ())}
    ):
        raise UserError(f"{folder} holds files that `prepare` did not write: {listing(foreign)}. Move them out first.")


def _as_prepared(folder: Path, now: dict[str, Any]) -> dict[str, Any]:
    """What `prepare` wrote into the YAML that reads `now`, told from the folder's files."""
    about = now["about"]
    settings: dict[str, Any] = {"about": {key: about[key] for key in _ABOUT if key in about}}
    if phases := [phase for phase in PHASES if f"{folder.name}.{phase}.inter" in about.get("written", ())]:
        settings["benchmark_filename"] = phases
    if about.get("split") == "global_time":
        settings["protocol"] = "time"
    for path in folder.glob("*.inter"):
        with path.open(encoding="utf-8", errors="replace") as file:
            settings["load_col"] = {"inter": [cell.partition(":")[0] for cell in file.readline().split("\t")]}
    for side in ("source_domain", "target_domain"):
        if isinstance(now.get(side), dict) and str(name := now[side].get("dataset")).startswith(f"{folder.name}_"):
            settings[side] = {"dataset": name}
    return settings


def _merged(before: dict[str, Any], edited: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Make in `new` the changes that lead from `before` to `edited`."""
    merged = {key: value for key, value in new.items() if key in edited or key not in before}
    for key, value in edited.items():
        if all(isinstance(side.get(key), dict) for side in (before, edited, new)):
            merged[key] = _merged(before[key], value, new[key])
        elif key not in before or before[key] != value:
            merged[key] = value
    return merged


def _reads_as(path: Path, settings: dict[str, Any]) -> bool:
    try:
        return read_yaml(path) == settings
    except UserError:
        return False


def keep_settings(old: Path, new: Path) -> list[str]:
    """Carry what the user changed in the YAML of the folder `old` over to `new`, and name those settings."""
    if is_vacant(old):
        return []
    edited, fresh = read_yaml(_config(old)), read_yaml(_config(new))
    before = _as_prepared(old, edited)
    merged = _merged(before, edited, fresh)
    # The user's own lines are kept as text, with their comments, wherever that gives the same settings.
    ours = "|".join([*before, *fresh])
    lines = re.sub(
        rf"(?m)^(?:{ours}):.*\n(?:[ -].*\n|\n(?= ))*",
        lambda block: "".join(re.findall(r"(?<!\S)#.*\n", block[0])),
        _config(old).read_text("utf-8-sig", "replace").rstrip("\n") + "\n",
    )
    write_yaml(_config(new), {key: value for key, value in merged.items() if key in before or key in fresh})
    write_text(_config(new), _config(new).read_text("utf-8") + lines)
    if not _reads_as(_config(new), merged):
        write_yaml(_config(new), merged)
    return [key for key in merged | fresh if key != "about" and merged.get(key) != fresh.get(key)]
