"""Numbers and dates as people spell them. A column is read in one spelling, and an ambiguous one is refused."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

_POINT_NUMBER = r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_COMMA_NUMBER = r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+)?"
_NUMBER = r"[-+]?\.?\d+(?:[ ,.'\x{a0}\x{202f}]\d{3})*(?:[.,]\d*)?(?:[eE][-+]?\d+)?"
_SHORT_START = r"^(?P<a>\d{1,2})[-/.](?P<b>\d{1,2})[-/.](?P<c>\d{4}|\d{1,2})\b"
_NAMED_MONTH = r"(?:^|[A-Za-z],? )(?:[012]\d|3[01])[-/. ]*[A-Za-z]{3,}[-/., ]+(?:0[1-9]|[12]\d|3[01])(?:$|[^\d:])"
_AMBIGUOUS = "may have {} first; write dates as in 2024-01-31, or give `prepare` a --time_format"
_WHOLE_DATE = r"^\d{4}[-/.]\d{1,2}[-/.]\d|\d\W*[^\W\d]{3,}\W+\d{2}|[^\W\d]{3,}\W+\d{1,2}[a-z]*\W+(?:[\d:]+ )?\d{4}"
# The name that Go, Java and JavaScript write after an offset, which says it all.
_ZONE_AFTER_OFFSET = r"(:\d\d(?:\.\d+)? ?[-+]\d\d:?\d\d)(?: [A-Z]{2,5}| [-+]\d{2,4}| \(.*\)|\[.*\])(?: m=\S+)?$"

NO_NUMBER = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")  # in lower case


class CellError(Exception):
    """Why the first of the `cells` cannot be read. They are indexed by line."""

    def __init__(self, cause: str, cells: pd.Series) -> None:
        super().__init__(cause)
        self.cells = cells


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def substituted(cells: pd.Series, pattern: str, replacement: str) -> pd.Series:
    """`str.replace`, which leaves Arrow for Python if the replacement refers to a group."""
    text = pc.replace_substring_regex(pa.array(cells, pa.large_string()), pattern, replacement)
    return pd.Series(pd.arrays.ArrowStringArray(text), cells.index, name=cells.name)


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
    """Rewrite dates such as 31/01/2024 in the only order of day, month and year that fits the whole column."""
    named = cells[cells.str.contains(r"\d[-/. ]*[A-Za-z]{3,}[-/., ]+\d")]
    if len(named) and named.str.contains(_NAMED_MONTH).all():
        raise CellError(_AMBIGUOUS.format("the day or the year"), named)
    dates = cells[cells.str.match(_SHORT_START)]
    if dates.empty:
        return cells
    fields = pc.extract_regex(pa.array(dates), _SHORT_START)
    digits = [pc.utf8_length(field).to_numpy() for field in fields.flatten()]
    numbers = [field.cast(pa.int64()).to_numpy() for field in fields.flatten()]
    readings = {
        (year, month, day): np.stack([numbers[year], numbers[month], numbers[day]])
        for year, month, day in ((2, 1, 0), (2, 0, 1), (0, 1, 2))
        if (digits[year] > 1).all()
        and all(((numbers[field] >= 1) & (numbers[field] <= most)).all() for field, most in ((month, 12), (day, 31)))
    }
    if not readings:
        both = (numbers[0] > 12).any() and (numbers[1] > 12).any()
        cause = "has the day first in some dates and the month first in others" if both else "needs a date"
        raise CellError(cause, dates[numbers[1] > 12] if both else dates)
    if (2, 1, 0) in readings and dates.str.match(r"\d+\.").all():
        readings.pop((2, 0, 1), None)  # no country writes points after the month and then the day
    (order, reading), *others = readings.items()
    for other_order, other in others:
        if (differs := (other != reading).any(axis=0)).any():
            first = "the day or the month" if other_order[0] else "the year or another part"
            raise CellError(_AMBIGUOUS.format(first), dates[differs])
    text = substituted(cells, _SHORT_START, "<" + "-".join(rf"\{field + 1}" for field in order))
    for pattern, year in ((r"^<([7-9]\d)-", r"19\1-"), (r"^<(\d\d)-", r"20\1-"), ("^<", "")):
        text = substituted(text, pattern, year)
    return text


def _iso_nanoseconds(cells: pd.Series) -> np.ndarray | None:
    """Arrow reads strict ISO 8601 many times faster than pandas, if all dates have an offset or none has."""
    text = pa.array(cells)
    if cells.iloc[:1].str.endswith(" UTC").all():
        text = pc.replace_substring(text, " UTC", "Z")
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            text[:1].cast(pa.timestamp("ns", zone))  # a cast that fails takes long to do so
            return text.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
    return None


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
        text = substituted(text.where(text.str.contains(_WHOLE_DATE), ""), r"(?:GMT|UTC)([-+]\d)", r"\1")
        text = substituted(text, _ZONE_AFTER_OFFSET, r"\1")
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
        cause = "needs a date, or a number in every row; `prepare` reads other forms with a --time_format"
        if time_format:
            cause = f"does not have the format {time_format!r}"
        raise CellError(cause, cells[dates.isna()])
    return dates.astype("int64").to_numpy()


def starts_with_number(cells: pd.Series) -> bool:
    return bool(cells.iloc[:1].str.fullmatch(_NUMBER).all())


def look_like_dates(cells: pd.Series) -> pd.Series:
    return (cells.str.contains(_WHOLE_DATE) | cells.str.match(_SHORT_START)) & ~cells.str.fullmatch(_NUMBER)


def holds_dates(cells: pd.Series) -> bool:
    """Whether all cells are dates, be they ambiguous or not."""
    if not look_like_dates(cells).all():
        return False
    try:
        _nanoseconds(cells, None)
    except CellError as error:
        return not str(error).startswith("needs a date")
    return True


def parse_times(cells: pd.Series, time_format: str | None = None) -> np.ndarray:
    """Read numbers as they are, and dates as seconds since 1970, in UTC unless they give an offset.

    No precision is lost: whole numbers stay int64, and dates finer than a microsecond become nanoseconds.
    """
    if not time_format and starts_with_number(cells):
        try:
            return pc.cast(pa.array(cells), pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            return parse_numbers(cells)
    if time_format or (times := _iso_nanoseconds(cells)) is None:
        codes, _ = pd.factorize(cells)
        times = _nanoseconds(cells[~pd.Series(codes).duplicated().to_numpy()], time_format)[codes]
    if not (times % 10**9).any():
        return times // 10**9
    return times if (times % 1000).any() else times // 1000 / 1e6
