"""Fetching a known public dataset from its authors."""

from pathlib import Path

from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.publications import Publication, publication
from recbole_mm.io.shipped import shipped_datasets
from recbole_mm.io.staging import clear_leftovers, is_vacant, staged
from recbole_mm.preparation import downloads


def _published(name: str) -> Publication:
    if (found := publication(name)) is None:
        known = list(filter(publication, shipped_datasets()))
        raise UserError(f"There is no download of {name!r}.{suggestion(name, known)} Known: {listing(known, 50)}.")
    return found


def download(dataset: str, data_path: str | Path = "dataset", mirror: str | None = None) -> list[Path]:
    """Fetch and check the dataset's folders, two for a pair of domains, and return them.

    A folder that is there already is checked and left alone. `mirror` is an address with <dataset>/<file> below it.
    """
    data_path, first = Path(data_path).expanduser(), _published(dataset)
    folders = {dataset: first} | ({first.pair: _published(first.pair)} if first.pair else {})
    clear_leftovers(data_path)
    missing = {name: published for name, published in folders.items() if is_vacant(data_path / name)}
    for name in folders.keys() - missing.keys():
        try:
            downloads.verify(data_path / name, folders[name])
        except UserError as error:
            raise UserError(f"{data_path / name} exists and is left alone, but {error} Move it to download.") from error
    if missing:
        with staged(data_path, list(missing)) as stage:
            for name, published in missing.items():
                for file, address in downloads.addresses(mirror or published.origin, name, published.files).items():
                    downloads.fetch(address, stage / name / file)
                try:
                    downloads.verify(stage / name, published)
                except UserError as error:
                    cause = str(error).replace(f"{stage}/", "")
                    raise UserError(f"The download is not the published dataset, and was dropped: {cause}") from error
            if appeared := [name for name in missing if not is_vacant(data_path / name)]:
                raise UserError(f"{data_path / appeared[0]} appeared during the download, and is left alone.")
    return [data_path / name for name in folders]
