"""Numbers and dates as people spell them. A column is read in one spelling, and an ambiguous one is refused."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

_POINT_NUMBER = r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_COMMA_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+)?"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b"
_WHOLE_DATE = r"^\d{4}[-/.]\d{1,2}[-/.]\d|\d\W*[^\W\d]{3,}\W+\d{2}|[^\W\d]{3,}\W+\d{1,2}[a-z]*\W+(?:[\d:]+ )?\d{4}"


class CellError(Exception):
    """Why the first of the `cells` cannot be read. They are indexed by line."""

    def __init__(self, cause: str, cells: pd.Series) -> None:
        super().__init__(cause)
        self.cells = cells


def _respelled(cells: pd.Series) -> pd.Series:
    """Drop thousands separators and turn decimal commas into points."""
    text = cells.str.replace("\N{MINUS SIGN}", "-").str.replace("[ '\u2019\u00a0\u202f](\\d{3})", r"\1", regex=True)
    with_point, with_comma = (text.str.fullmatch(pattern) for pattern in (_POINT_NUMBER, _COMMA_NUMBER))
    commas = text.str.contains(",", regex=False)
    if not (with_point | with_comma).all():
        raise CellError("needs a finite number", cells[~(with_point | with_comma)])
    if with_point.all() and with_comma.all() and commas.any():
        raise CellError("has a comma that may mark decimals or thousands; write numbers as in 1234.5", cells[commas])
    if with_point.all():
        return text.str.replace(",", "")
    if not with_comma.all():
        raise CellError("mixes decimal points and commas", cells[~with_point])
    return text.str.replace(".", "").str.replace(",", ".")


def parse_plain_numbers(cells: pd.Series, dtype: type = np.float64) -> np.ndarray:
    """Read finite numbers that are written as programs write them."""
    try:
        values = pc.cast(pa.array(cells), pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        plain = cells.astype("string[pyarrow]").str.fullmatch(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
        raise CellError("needs a finite number", cells[~plain]) from None
    if not np.isfinite(values).all():
        raise CellError("needs a finite number", cells[~np.isfinite(values)])
    return values


def parse_numbers(cells: pd.Series) -> np.ndarray:
    """Read finite numbers, also with decimal commas or thousands separators."""
    try:
        values = pc.cast(pa.array(cells), pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        values = parse_plain_numbers(_respelled(cells))
    if not np.isfinite(values).all():
        raise CellError("needs a finite number", cells[~np.isfinite(values)])
    return values


def _year_first(cells: pd.Series) -> pd.Series:
    """Rewrite dates such as 31/01/2024, taking the order of day and month from the whole column."""
    dates = cells[cells.str.contains(_YEAR_LAST.replace("(", "(?:"))]
    if dates.empty:
        return cells
    parts = dates.str.extract(_YEAR_LAST).astype(int)
    day_first = (parts[0] > 12).any() or (not (parts[1] > 12).any() and dates.str.match(r"\d+\.").all())
    if not day_first and not (parts[1] > 12).any() and (parts[0] != parts[1]).any():
        cause = "may have the day or the month first; write dates as in 2024-01-31, or give `prepare` a --time_format"
        raise CellError(cause, dates[parts[0] != parts[1]])
    if (parts[0] > 12).any() and (parts[1] > 12).any():
        raise CellError("has the day first in some dates and the month first in others", dates[parts[1] > 12])
    text = cells.str.replace(_YEAR_LAST, r"<\3-\2-\1" if day_first else r"<\3-\1-\2", regex=True)
    for pattern, year in ((r"^<([7-9]\d)-", r"19\1-"), (r"^<(\d\d)-", r"20\1-"), ("^<", "")):
        text = text.str.replace(pattern, year, regex=True)
    return text


def _nanoseconds(cells: pd.Series, time_format: str | None) -> np.ndarray:
    def parse(text: pd.Series, form: str) -> pd.Series:
        return pd.to_datetime(text.astype(object), format=form, utc=True, errors="coerce")

    if time_format:
        try:
            dates = parse(cells, time_format)
        except ValueError as error:
            raise CellError(f"cannot be read with the format {time_format!r} ({error})", cells) from error
    else:
        text = _year_first(cells)
        # Parsers complete a partial date with today's, and read "GMT+2" as two hours behind.
        text = text.where(text.str.contains(_WHOLE_DATE), "").str.replace(r"(?:GMT|UTC)([-+]\d)", r"\1", regex=True)
        dates = parse(text, "ISO8601")
        with warnings.catch_warnings():
            warnings.simplefilter("error", FutureWarning)  # pandas' notice that it ignores a zone such as "EST"
            warnings.simplefilter("ignore", UserWarning)
            try:
                if dates.isna().any():
                    for form in (guess_datetime_format(text[dates.isna()].iloc[0]), "mixed"):
                        if form and dates.isna().any():
                            dates[dates.isna()] = parse(text[dates.isna()], form)
            except (FutureWarning, RuntimeWarning) as error:
                raise CellError("names a time zone; write an offset such as -05:00", cells[dates.isna()]) from error
    if dates.isna().any():
        cause = f"does not have the format {time_format!r}" if time_format else "needs a date, or a number in every row"
        raise CellError(cause, cells[dates.isna()])
    return dates.astype("int64").to_numpy()


def parse_times(cells: pd.Series, time_format: str | None = None) -> np.ndarray:
    """Read numbers as they are, and dates as seconds since 1970, in UTC unless they give an offset.

    No precision is lost: whole numbers stay int64, and dates finer than a microsecond become nanoseconds.
    """
    if (
        not time_format
        and cells.iloc[:1]
        .str.fullmatch(r"[-+]?\.?\d+(?:[ ,.'\x{a0}\x{202f}]\d{3})*(?:[.,]\d*)?(?:[eE][-+]?\d+)?")
        .all()
    ):
        try:
            return pc.cast(pa.array(cells), pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            return parse_numbers(cells)
    codes, _ = pd.factorize(cells)
    times = _nanoseconds(cells[~pd.Series(codes).duplicated().to_numpy()], time_format)[codes]
    if not (times % 10**9).any():
        return times // 10**9
    return times if (times % 1000).any() else times // 1000 / 1e6
