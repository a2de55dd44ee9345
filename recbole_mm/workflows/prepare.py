"""From a user's own files to a dataset folder."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.io.parsers.readers import STR_NA_VALUES
from scipy.sparse import csr_array

from recbole_mm.errors import UserError, listing
from recbole_mm.io.layouts import PHASES
from recbole_mm.io.staging import clear_leftovers, staged
from recbole_mm.io.tables.columns import PADDING, EncodingError
from recbole_mm.preparation import alignment, filters, writing
from recbole_mm.preparation.content import Content, ContentReader, check_options, vector_sources
from recbole_mm.preparation.domains import folder_names, read_domains, share_of
from recbole_mm.preparation.formats.frames import stand_ins
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.guests import settle_guests
from recbole_mm.preparation.importers.items import ItemTables
from recbole_mm.preparation.log import split_log
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.replacing import check_replaceable, keep_settings
from recbole_mm.preparation.summary import Counts, Coverage, Domain, Summary
from recbole_mm.preparation.weights import target_kinds, weigh

Source: TypeAlias = str | Path | pd.DataFrame | pa.Table

_NEIGHBOURS = 10
_SEARCH_PRODUCTS = 10**11  # the summary's search takes a sample of the items if all would need more


def prepare(interactions: Source | Sequence[Source], dataset: str, **options: Any) -> Summary:
    """Write the folder `<data_path>/<dataset>`, and one for each of two domains. `options` are the command's flags.

    `interactions` and `items` may be pandas or Arrow tables.
    """
    frames: dict[Path, pa.Table] = {}
    tables = {"interactions": interactions, "items": options.pop("items", None)}
    tables = {name: stand_ins(given, name, frames) for name, given in tables.items()}
    chosen = Options.of(frames, dataset=dataset, **tables, **options)
    try:
        return _prepare(chosen, Opener(chosen.encodings, chosen.quoted, frames))
    except EncodingError as error:
        file = next((path for path in chosen.input_paths if error.path and path == error.path.parent), error.path)
        raise UserError(f"{str(error).removesuffix('.')}, as in --encoding={file}=cp1252") from error


def _prepare(chosen: Options, opener: Opener) -> Summary:
    def check_folders(names: Sequence[str]) -> None:
        for name in names:
            check_replaceable(chosen.data_path / name, chosen.overwrite, chosen.input_paths)

    summary = Summary(chosen.data_path / chosen.dataset)
    check_options(chosen)
    clear_leftovers(chosen.data_path)
    check_folders([chosen.dataset])

    events, item_column, time_is_noticed = read_domains(chosen, opener, summary)
    names = folder_names(chosen.dataset, events)
    check_folders(names)
    summary.step("read", events)
    events = settle_guests(events, chosen, summary)
    events["weight"] = weigh(events, chosen, summary)
    summary.target_events = target_kinds(chosen.target_events or [], summary)
    log = split_log(events, chosen, summary, time_is_noticed)
    domains = _by_domain(log.pairs, names, summary)
    readers = _read_content(domains, chosen, ItemTables(opener, chosen.item_key, item_column), summary)

    folders = list(dict.fromkeys([*names, chosen.dataset]))
    flags = chosen.model_dump(mode="json", exclude_defaults=True, exclude={"dataset", "data_path", "overwrite"})
    if summary.target_events:
        flags["target_events"] = summary.target_events
    about: dict[str, Any] = {"prepared_with": flags, "split": summary.split}
    if summary.cuts:
        about["cuts"] = summary.cuts
    if summary.time_unit:
        about["time_unit"] = summary.time_unit
    protocol = {"protocol": "time"} if summary.cuts else {}
    with staged(chosen.data_path, folders) as stage:
        for code, (name, domain, reader) in enumerate(zip(names, domains, readers, strict=True)):
            own = log.events["domain"].array.codes[log.order] == code if len(names) == 2 else slice(None)
            writing.write_events(stage / name, log.events, log.order[own])
            summary.domains[name] = _write_domain(stage / name, domain, reader, protocol, about)
        if len(names) == 2:
            settings = {"source_domain": {"dataset": names[0]}, "target_domain": {"dataset": names[1]}}
            writing.write_config(stage / chosen.dataset, {**settings, **protocol}, about)
        check_folders(folders)  # encoding can take hours, in which a folder may have appeared
        for name in folders:
            if kept := keep_settings(chosen.data_path / name, stage / name):
                summary.note(f"Your changes to {name}.yaml are kept: {listing(kept)}.")
    return summary


def _by_domain(rows: pd.DataFrame, names: Sequence[str], summary: Summary) -> list[pd.DataFrame]:
    """Return each domain's rows, with only its own ids as categories, once they are known to be fit for training."""
    domains = []
    for code, name in enumerate(names):
        domain = rows[rows["domain"].cat.codes == code].drop(columns="domain") if "domain" in rows else rows
        domain = domain.assign(**{column: filters.compacted(domain[column]) for column in ("user", "item")})
        parts = domain["part"].to_numpy()
        sizes = np.bincount(parts, minlength=3)
        if not (sizes[0] and sizes[2]):
            raise UserError(
                f"The {summary.split} split leaves {name} with {sizes[0]:,} training and {sizes[2]:,} test rows. "
                "It needs both, and repeats do not count: loosen the filters, or choose another --split."
            )
        if not sizes[1]:
            summary.note(f"{name} has no validation rows, so a run takes `valid_share` of its training rows for that.")
        for column in ("user", "item"):
            ids, codes = domain[column].cat.categories, domain[column].cat.codes.to_numpy()
            if cold := len(ids) - np.count_nonzero(np.bincount(codes[parts == 0])):
                summary.note(f"{cold:,} {column}s of {name} occur only in validation or test.")
            if len(odd := ids[ids.isin(STR_NA_VALUES) | ids.str.startswith('"')]):
                summary.note(
                    f"recbole_mm reads the {column} ids {listing(odd, 3)} as they are, but stock RecBole does not."
                )
        domains.append(domain)
    if len(domains) == 2:
        source, target = (domain["user"].cat.categories for domain in domains)
        if not (shared := source.isin(target).sum()):
            raise UserError(
                f"The domains have no user in common: one has {listing(source[:3])}, the other {listing(target[:3])}."
            )
        summary.note(f"{shared:,} users are in both domains. {names[0]} is the source and {names[1]} the target.")
    return domains


def _read_content(
    domains: Sequence[pd.DataFrame], options: Options, tables: ItemTables, summary: Summary
) -> list[ContentReader]:
    catalogues = [domain["item"].cat.categories for domain in domains]
    ids_collide = len(options.interactions) == 2 and bool(catalogues[0].isin(catalogues[1]).any())
    readers = []
    sources = vector_sources(options.vectors)
    given = [options.items, options.images, *sources.values()]
    shared_files = [Path(files[0]).expanduser() for files in given if len(files) == 1 and len(domains) == 2]
    for position, catalogue in enumerate(catalogues):
        where = (position, len(domains), ids_collide)
        items, known = pd.Index([PADDING, *catalogue.tolist()]), None
        if summary.cuts:
            trained = domains[position]["item"].array.codes[domains[position]["part"] == 0]
            known = np.bincount(trained.astype(np.int32) + 1, minlength=len(items)) > 0
        reader = ContentReader(options, tables, items, known, summary.note, shared_files)
        reader.read(
            share_of(options.items, "items", *where),
            share_of(options.images, "images", *where),
            {
                name: str(share_of(files, f"vectors={name}", *where[:2], ids_collide and Path(files[0]).is_file()))
                for name, files in sources.items()
            },
            share_of(options.vector_ids, "vector_ids", *where),
        )
        readers.append(reader)
    return readers


def _coverage(content: Content, users_of: csr_array) -> Coverage:
    import torch

    from recbole_mm.ops import nearest_neighbours

    vectors = content.modality.vectors
    assert vectors is not None
    n_sold = users_of.shape[0]
    present = np.flatnonzero(vectors[:n_sold].any(axis=1))
    size = int((_SEARCH_PRODUCTS / max(vectors.shape[1], 256)) ** 0.5)
    sample = np.concatenate([[0], np.random.default_rng(0).permutation(present)[:size]])
    groups = torch.from_numpy(content.modality.equal_rows[sample])
    lists = nearest_neighbours(torch.from_numpy(vectors[sample]), _NEIGHBOURS, groups)[1].numpy()
    found = alignment.measure(users_of, sample[lists.nonzero()[0]], sample[lists[lists > 0]])
    holes = {reason: int(marks[1:n_sold].sum()) for reason, marks in content.holes.items()}
    unsold = int(vectors[n_sold:].any(axis=1).sum())
    return Coverage(content.modality.origin, vectors.shape[1], len(present), holes, found, unsold)


def _write_domain(
    folder: Path, rows: pd.DataFrame, reader: ContentReader, protocol: dict[str, str], about: dict[str, Any]
) -> Domain:
    settings = writing.write_interactions(folder, rows) | protocol
    if reader.catalogue is not None:
        writing.write_catalogue(folder, reader.catalogue)
    if reader.texts:
        writing.write_texts(folder, reader.items, reader.texts)
    modalities = {}
    if contents := reader.encode():
        train = rows[rows["part"] == 0]
        edges = (train["item"].cat.codes.to_numpy(np.int64) + 1, train["user"].cat.codes.to_numpy())
        users_of = csr_array((np.ones(len(train), bool), edges), (reader.n_sold, len(rows["user"].cat.categories)))
        for content in contents:
            writing.write_vectors(folder, content.modality, reader.items, reader.options.vector_format)
            modalities[content.modality.name] = _coverage(content, users_of)
    domain = Domain(Counts.of(rows), dict(zip(PHASES, np.bincount(rows["part"]).tolist(), strict=True)), modalities)
    origins = {name: coverage.origin for name, coverage in modalities.items()}
    encoders = {content.modality.name: content.encoder for content in contents if content.encoder}
    content_of: dict[str, Any] = {"modalities": origins, "encoders": encoders, "text_columns": reader.text_columns}
    content_of["item_column"] = reader.tables.item_column
    if reader.listed_column:
        content_of["listed_column"] = reader.listed_column
    writing.write_config(folder, settings, {**about, **asdict(domain.counts), **content_of})
    return domain
