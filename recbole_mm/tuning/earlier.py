"""A search that another release made. Its outcome stands, but new code cannot add trials that are comparable."""

from collections.abc import Collection
from pathlib import Path

from recbole_mm import __version__
from recbole_mm.config.merging import Values
from recbole_mm.errors import UserError, listing
from recbole_mm.io.files import read_json
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.tuning.progress import progress
from recbole_mm.tuning.search import Trial, stored_trials
from recbole_mm.tuning.space import Space


def is_of_another_release(folder: Path) -> bool:
    manifest = folder / "search.json"
    return manifest.is_file() and read_json(manifest).get("the release") != __version__


def earlier_winner(
    folder: Path, identity: Values, given: Collection[str], space: Space | None, num_samples: int | None
) -> Trial:
    """The winner, if the search is complete and is the one that the user asks for.

    Defaults may have changed since, so only the data counts, and what the user has given: settings, and any `space`.
    """
    stored, trials = read_json(folder / "search.json"), stored_trials(folder)
    names = ["model", "dataset", "the data", *sorted(given), *(["the search space"] if space else [])]
    if differing := [name for name in dict.fromkeys(names) if stored.get(name) != identity.get(name)]:
        raise UserError(f"{folder} holds a search that differs in {listing(differing)}. Name another output_dir.")
    note = folder / "trials" / "winner.json"
    has_ended = note.is_file() and RunFolder(folder / "best").result.is_file()
    size = Space.of_stored(stored["the search space"]).size
    if not has_ended or min(num_samples or 0, size) > len(trials):
        raise UserError(
            f"Another release began the search in {folder}, so new trials could not be compared with its own. "
            "Name another output_dir."
        )
    progress.warning("Another release made this search. Its outcome is given as it was, and nothing is trained.")
    return trials[read_json(note)["trial"] - 1]
