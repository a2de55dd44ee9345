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
from recbole_mm.preparation.content import ContentReader, ItemContent, check_options
from recbole_mm.preparation.domains import folder_names, read_domains, sources_of
from recbole_mm.preparation.formats.frames import stand_ins
from recbole_mm.preparation.formats.opener import Opener
from recbole_mm.preparation.guests import settle_guests
from recbole_mm.preparation.importers.event_tables import Reading
from recbole_mm.preparation.importers.item_rows import ItemTables
from recbole_mm.preparation.modalities import Encoded, Encoding
from recbole_mm.preparation.options import Options
from recbole_mm.preparation.replacing import check_replaceable, keep_settings
from recbole_mm.preparation.spaces import Earlier
from recbole_mm.preparation.splitting.log import split_log
from recbole_mm.preparation.summary import Counts, Coverage, Domain, Summary
from recbole_mm.preparation.weights import target_kinds, weigh_log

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

    events, readings, time_is_noticed = read_domains(chosen, opener, summary)
    names = folder_names(chosen.dataset, events)
    check_folders(names)
    summary.step("read", events)
    events = settle_guests(events, chosen, summary)
    events["weight"] = weigh_log(events, chosen, summary)
    summary.target_events = target_kinds(chosen.target_events or [], summary)
    log = split_log(events, chosen, summary, time_is_noticed)
    domains = _by_domain(log.pairs, names, summary)
    tables = ItemTables(opener, chosen.item_key, readings[-1].columns["item"])
    contents = _read_content(domains, chosen, tables, summary)

    folders = list(dict.fromkeys([*names, chosen.dataset]))
    with staged(chosen.data_path, folders) as stage:
        for code, (name, domain, content) in enumerate(zip(names, domains, contents, strict=True)):
            own = log.events["domain"].array.codes[log.order] == code if len(names) == 2 else slice(None)
            writing.write_events(stage / name, log.events, log.order[own])
            reading = readings[code] if len(readings) == 2 else readings[0]
            summary.domains[name] = _write_domain(stage / name, domain, content, reading, chosen, summary)
        if len(names) == 2:
            settings = {"source_domain": {"dataset": names[0]}, "target_domain": {"dataset": names[1]}}
            writing.write_config(stage / chosen.dataset, settings | _protocol(summary), _about(chosen, summary))
        check_folders(folders)  # encoding can take hours, in which a folder may have appeared
        for name in folders:
            if kept := keep_settings(chosen.data_path / name, stage / name):
                summary.note(f"Your changes to {name}.yaml are kept: {listing(kept)}.")
    return summary


def _protocol(summary: Summary) -> dict[str, Any]:
    return {"protocol": "time"} if summary.cuts else {}


def _about(options: Options, summary: Summary) -> dict[str, Any]:
    """What the YAML of every folder says of how it was made."""
    left_out = {"dataset", "data_path", "overwrite", "encode_afresh"}
    flags = options.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    if summary.target_events:
        flags["target_events"] = summary.target_events
    about: dict[str, Any] = {"prepared_with": flags, "split": summary.split}
    if summary.cuts:
        about["cuts"] = summary.cuts
    if summary.time_unit:
        about["time_unit"] = summary.time_unit
    return about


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
                "It needs both, and repeats do not count. Choose other --ratios, another --split or looser filters."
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
) -> list[ItemContent]:
    catalogues = [domain["item"].cat.categories for domain in domains]
    ids_collide = len(options.interactions) == 2 and bool(catalogues[0].isin(catalogues[1]).any())
    contents = []
    for position, (domain, catalogue) in enumerate(zip(domains, catalogues, strict=True)):
        sold, is_trained = pd.Index([PADDING, *catalogue.tolist()]), None
        if summary.cuts:
            trained = domain["item"].array.codes[domain["part"] == 0]
            is_trained = np.bincount(trained.astype(np.int32) + 1, minlength=len(sold)) > 0
        sources = sources_of(options, position, len(domains), ids_collide)
        content = ContentReader(sources, options, tables, summary.note).read(sold, is_trained)
        if (lines := content.fate_lines(sources.items)) and lines[0] not in summary.inputs:
            summary.inputs += lines
        contents.append(content)
    return contents


def _coverage(content: Encoded, users_of: csr_array) -> Coverage:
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
    holes = {reason: int(marks.sum()) for reason, marks in content.holes.items()}
    unsold = int(vectors[n_sold:].any(axis=1).sum())
    return Coverage(content.modality.origin, vectors.shape[1], len(present), holes, found, unsold)


def _write_modalities(
    folder: Path, rows: pd.DataFrame, content: ItemContent, modalities: Sequence[Encoded], form: str
) -> dict[str, Coverage]:
    if not modalities:
        return {}
    for encoded in modalities:
        writing.write_vectors(folder, encoded.modality, content.items, form)
    if arrays := {key: array for encoded in modalities for key, array in encoded.arrays.items()}:
        writing.write_encoding(folder, arrays)
    train = rows[rows["part"] == 0]
    edges = (train["item"].cat.codes.to_numpy(np.int64) + 1, train["user"].cat.codes.to_numpy())
    users_of = csr_array((np.ones(len(train), bool), edges), (content.n_sold, len(rows["user"].cat.categories)))
    return {encoded.modality.name: _coverage(encoded, users_of) for encoded in modalities}


def _about_content(content: ItemContent, modalities: Sequence[Encoded]) -> dict[str, Any]:
    about: dict[str, Any] = {
        "modalities": {encoded.modality.name: encoded.modality.origin for encoded in modalities},
        "encoders": {encoded.modality.name: encoded.encoder for encoded in modalities if encoded.encoder},
        "spaces": {encoded.modality.name: encoded.space for encoded in modalities},
        "text_columns": content.text_columns,
    }
    columns = {"item_key": content.key, "item_group": content.group, "listed_column": content.listed_column}
    return about | {key: name for key, name in columns.items() if name}


def _write_domain(
    folder: Path, rows: pd.DataFrame, content: ItemContent, reading: Reading, options: Options, summary: Summary
) -> Domain:
    settings = writing.write_interactions(folder, rows) | _protocol(summary)
    if content.catalogue is not None:
        writing.write_catalogue(folder, content.catalogue)
    if content.texts:
        writing.write_texts(folder, content.items, content.texts)
    replaced = options.data_path / folder.name
    earlier = Earlier(replaced) if options.encode_afresh else Earlier.of(replaced)
    modalities = Encoding(content, options, earlier, summary.cuts, summary.note).modalities()
    coverage = _write_modalities(folder, rows, content, modalities, options.vector_format)

    domain = Domain(Counts.of(rows), dict(zip(PHASES, np.bincount(rows["part"]).tolist(), strict=True)), coverage)
    about = _about(options, summary) | asdict(domain.counts) | _about_content(content, modalities)
    about["item_column"] = reading.columns["item"]
    about["reading"] = {key: value for key, value in asdict(reading).items() if value}
    writing.write_config(folder, settings, about)
    return domain
