"""Text that stands for something else: dates, numbers, and numbers but for a few cells."""

import datetime
import re
from typing import Any

import numpy as np

from deepmix._frames.reading import Values, of_values

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(\.\d+)?(Z|[+-][\d:]+)?)?")
_NUMBER = re.compile(r"\s*[-+(]?[$€£¥]?\s*\.?\d[\d,.'\s]*(?:[eE][-+]?\d+)?[%$€£¥]?\)?\s*")
_MONTH = r"(?:\d\d?|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?)"
_OTHER_DATE = re.compile(
    rf"\s*(?:\d{{4}}([-/. ]){_MONTH}\1\d\d?|{_MONTH}([-/. ]){_MONTH}(?:\2|, )(?:\d\d){{1,2}})"
    r"(?:[ T,]+\d\d?:.*)?\s*",
    re.IGNORECASE,
)
_FEW_VALUES = 7  # So few lose nothing as categories.


def as_dates(given: Values) -> Values | None:
    """The dates of a column of text, if each cell is one in ISO 8601."""
    cells = dict.fromkeys(given.values[given.known()])
    first = _ISO.fullmatch(str(next(iter(cells))))
    if first is None or not all(isinstance(cell, str) and _ISO.fullmatch(cell) for cell in cells):
        return None
    try:
        dates = {cell: datetime.datetime.fromisoformat(cell) for cell in cells}
    except ValueError:
        return None
    separator, seconds, fraction, offset = first.groups()
    pattern = "%Y-%m-%d" + f"{separator}%H:%M" * bool(separator)
    pattern += ":%S" * bool(seconds) + ".%f" * bool(fraction) + (offset or "")
    found = of_values([dates.get(cell) for cell in given.values])
    return found._replace(type=given.type._replace(zone=found.type.zone, pattern=pattern))


def as_numbers(name: Any, given: Values) -> Values:
    try:
        return Values(given.values.astype(np.float64), "number", given.type)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The column {name!r} must hold numbers: {error}. Convert it.") from None


def refuse_misread(name: Any, levels: list[Any]) -> None:
    """Numbers or dates that were read as text would make a category of many unrelated levels."""
    texts = [str(level) for level in levels]
    dated = [text for text in texts if _OTHER_DATE.fullmatch(text) and not _ISO.fullmatch(text)]
    if len(dated) > max(_FEW_VALUES, len(texts) / 2):
        raise ValueError(
            f"The column {name!r} holds dates as text, such as {dated[:3]}. Outside ISO 8601, the "
            "order of day and month is ambiguous: convert it with parse_dates= or to_datetime. If "
            f"it is a category, give columns={{{name!r}: 'categorical'}}."
        )
    for what, form in [("numbers", _NUMBER), ("dates", _ISO)]:
        odd = [text for text in texts if not form.fullmatch(text)]
        if odd and 4 * len(odd) <= len(texts) - len(odd):
            raise ValueError(
                f"The column {name!r} holds {what} but for the cells {odd[:5]}. If those mean "
                f"that a value is missing, read the table with na_values={odd[:5]}. If the column "
                f"is a category, give columns={{{name!r}: 'categorical'}}."
            )
    marked = [text for text in texts if not text.strip().isdigit()]
    if marked and len(texts) > _FEW_VALUES and all(map(_NUMBER.fullmatch, texts)):
        raise ValueError(
            f"The column {name!r} holds numbers as text, such as {marked[:3]}. Convert it: "
            "read_csv takes thousands= and decimal=, and a sign such as % must be stripped. If it "
            f"is a category, give columns={{{name!r}: 'categorical'}}."
        )


def as_written(level: Any) -> Any:
    """What a level has in common with itself in another type, as when a file is read again."""
    try:
        return float(level) if abs(float(level)) < 2**53 else str(level)
    except (TypeError, ValueError):
        return str(level).strip().removesuffix(" 00:00:00")
