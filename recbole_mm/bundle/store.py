"""The files of a run folder from which recommendations are made.

Each file of arrays states its own format, since a run that is resumed replaces them one by one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recbole_mm.bundle import migration
from recbole_mm.bundle.bundle import Bundle
from recbole_mm.bundle.content import Content
from recbole_mm.errors import UserError, listing
from recbole_mm.io.arrays import Arrays, grouped, in_group, reading_arrays, subgroups, write_arrays
from recbole_mm.io.domains import MAIN, other_than, unflattened
from recbole_mm.io.files import read_json
from recbole_mm.io.run_folder import FORMAT, RunFolder
from recbole_mm.reranking.reranker import Reranker
from recbole_mm.reranking.scorer import Scorer
from recbole_mm.reranking.signals import ItemFacts, Signals

Folds = Mapping[str, Sequence[Scorer]]  # by question: the scorer that is served, and then one for each fold


def _write(path: Path, by_domain: Mapping[str, Arrays]) -> None:
    write_arrays(path, {domain: arrays | {"format": np.asarray(FORMAT)} for domain, arrays in by_domain.items()})


@contextmanager
def _reading(path: Path, domain: str, migrate: Callable[[Arrays], Arrays], mapped: bool = False) -> Iterator[Arrays]:
    """One domain's arrays, in the current format. A file that states none has format 1 or 2, which are alike."""
    with reading_arrays(path, mapped) as whole:
        arrays = dict(whole) if domain == MAIN else in_group(whole, domain)
        yield arrays if arrays.get("format", 2) >= 3 else migrate(arrays)


def write_bundles(folder: RunFolder, bundles: Mapping[str, Bundle]) -> None:
    rerankers = {domain: second for domain, bundle in bundles.items() if (second := bundle.stages.second)}
    if rerankers:
        _write(folder.signals, {domain: _reranker_arrays(second) for domain, second in rerankers.items()})
    _write(folder.vectors, {domain: bundle.to_arrays() for domain, bundle in bundles.items()})


def _reranker_arrays(second: Reranker) -> Arrays:
    arrays = grouped("signals", second.facts.signals.to_arrays())
    for question, scorer in second.scorers.items():
        arrays |= grouped(f"scorers/{question}", scorer.to_arrays())
    return arrays


def domains_in(folder: RunFolder) -> list[str]:
    """The domains that a run can serve."""
    manifest = folder.read_manifest()
    if folder.vectors.is_file():
        with reading_arrays(folder.vectors) as arrays:
            return [key.rpartition("/")[0] or MAIN for key in arrays if key.rpartition("/")[2] == "users"]
    if not folder.result.is_file():
        raise UserError(f"{folder.path} has not finished. Finish it with --resume={folder.path}.")
    if manifest.get("servable"):
        raise UserError(f"{folder.vectors} is missing. --resume={folder.path} writes it again.")
    raise UserError(
        f"{folder.vectors} is missing. A run has it only if its model scores by the dot product of a user's "
        f"and an item's vector, as every model of recbole_mm, BPR and LightGCN do; this is {manifest['model']}."
    )


def choose_domain(folder: RunFolder, domain: str | None) -> str:
    domains = domains_in(folder)
    if not domains:
        raise UserError(f"{folder.vectors} is damaged: it has no users.")
    chosen = domain or domains[-1]
    if chosen not in domains:
        has = "was trained on one domain" if MAIN in domains else f"has the domains {listing(domains)}"
        raise UserError(f"There is no domain {domain!r} to choose: {folder.path} {has}.")
    return chosen


def read_ids(folder: RunFolder) -> dict[str, dict[str, list[str]]]:
    """For each domain, the ids of the "users" and the "items" that were trained on. The file has RecBole's padding."""
    try:
        by_domain = unflattened(read_json(folder.ids))
        return {
            domain: {side: list(map(str, ids[side][1:])) for side in ("users", "items")}
            for domain, ids in by_domain.items()
        }
    except (LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{folder.ids} is damaged: it does not list the users and the items.") from error


def read_bundle(folder: RunFolder, domain: str, ids: Mapping[str, Mapping[str, list[str]]], mapped: bool) -> Bundle:
    manifest = folder.read_manifest()
    if manifest.get("second_stage") and not folder.signals.is_file():
        raise UserError(f"{folder.signals} is missing. --resume={folder.path} writes it again.")

    def migrate_vectors(arrays: Arrays) -> Arrays:
        if not manifest.get("second_stage"):
            return migration.vectors(arrays, {}, manifest["model"])
        with _reading(folder.signals, domain, dict) as signals:
            return migration.vectors(arrays, signals, manifest["model"])

    with _reading(folder.vectors, domain, migrate_vectors, mapped) as arrays:
        bundle = Bundle.from_arrays(arrays)
        n_other_items = 0 if domain == MAIN else len(ids[other_than(domain)]["items"])
        if not bundle.fits(len(ids[domain]["users"]), len(ids[domain]["items"]), n_other_items):
            raise ValueError(f"its arrays do not fit {folder.ids.name} and each other")
    if not manifest.get("second_stage"):
        return bundle

    first = bundle.stages.first
    with _reading(folder.signals, domain, migration.signals, mapped) as arrays:
        signals = Signals.from_arrays(in_group(arrays, "signals"))
        scorers = {question: Scorer.from_arrays(own) for question, own in subgroups(arrays, "scorers").items()}
        if signals.n_items != first.n_sold or not scorers:
            raise ValueError(f"its arrays do not fit {folder.vectors.name}")
    second = Reranker(ItemFacts(signals, first.items, first.newness), scorers)
    return replace(bundle, stages=replace(bundle.stages, second=second))


def write_scorers(folder: RunFolder, by_domain: Mapping[str, Folds]) -> None:
    arrays: dict[str, Arrays] = {domain: {} for domain in by_domain}
    for domain, folds in by_domain.items():
        for question, scorers in folds.items():
            for number, scorer in enumerate(scorers):
                arrays[domain] |= grouped(f"scorers/{question}/{number}", scorer.to_arrays())
    _write(folder.scorers, arrays)


def read_scorers(folder: RunFolder, domain: str, signals: Signals) -> Folds:
    """The scorers that were fitted in `folder`, for a second stage with such `signals`."""
    if not folder.scorers.is_file():
        raise UserError(f"{folder.scorers} is missing. Resuming the run writes it again.")
    with _reading(folder.scorers, domain, lambda arrays: migration.scorers(arrays, signals)) as arrays:
        return {
            question: [Scorer.from_arrays(own) for own in subgroups(arrays, f"scorers/{question}").values()]
            for question in subgroups(arrays, "scorers")
        }


def read_item_columns(folder: RunFolder, domain: str, n_items: int) -> dict[str, list[Any]]:
    """Each column of the catalogue, with a cell for each of the run's items."""
    content = read_json(folder.catalogue) if folder.catalogue.is_file() else {domain: {}}
    columns = content.get(domain) if isinstance(content, dict) else None
    if not (isinstance(columns, dict) and all(isinstance(c, list) and len(c) == n_items for c in columns.values())):
        raise UserError(f"{folder.catalogue} is damaged: it does not fit {folder.ids.name}.")
    return columns


def write_content(folder: RunFolder, by_domain: Mapping[str, Content]) -> None:
    _write(folder.content, {domain: content.to_arrays() for domain, content in by_domain.items()})


def read_content(folder: RunFolder, domain: str) -> Content:
    if not folder.content.is_file():
        return Content.none()
    with _reading(folder.content, domain, migration.content) as arrays:
        return Content.from_arrays(arrays)
