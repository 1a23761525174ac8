"""Numbers and dates as people and spreadsheets write them.

Each parser raises `ValueError` for what it cannot read. Where a spelling has two meanings, the
caller says which holds: `decimal_mark` and `date_order` find what a value gives away about that.
"""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

DecimalMark = Literal[".", ","]
DateOrder = Literal["day", "month"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MAX_LENGTH = 60

# The minus sign of typesetters, and the full-width digits of East Asian keyboards.
_TO_ASCII = {0x2212: "-", **{0xFF10 + digit: str(digit) for digit in range(10)}}
_GROUPING = re.compile(r"(?<=\d)[ '\u2019_\u00a0\u202f](?=\d{3}(?!\d))")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS_MARKS: dict[DecimalMark, str] = {".": ",", ",": "."}
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?"
        r"([eE][+-]?\d{1,2})?",
        re.ASCII,
    )
    for mark, other in _THOUSANDS_MARKS.items()
}
_YEAR_LAST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")


def has_two_values(text: str) -> bool:
    """`1,234` and `1.234` are each a little over one, or over a thousand."""
    return _EITHER_MARK.fullmatch(text) is not None


def decimal_mark(text: str) -> DecimalMark | None:
    """The decimal mark of whoever wrote this, if it is a number under only one of them."""
    text = _ungrouped(text)
    marks = [mark for mark, number in _NUMBERS.items() if number.fullmatch(text)]
    return marks[0] if len(marks) == 1 else None


def is_number(text: str) -> bool:
    text = _ungrouped(text)
    return any(number.fullmatch(text) for number in _NUMBERS.values())


def parse_number(text: str, mark: DecimalMark) -> Decimal:
    text = _ungrouped(text)
    if len(text) > _MAX_LENGTH or not _NUMBERS[mark].fullmatch(text):
        raise ValueError
    return Decimal(text.replace(_THOUSANDS_MARKS[mark], "").replace(",", "."))


def _ungrouped(text: str) -> str:
    return _GROUPING.sub("", text).translate(_TO_ASCII)


def has_two_dates(text: str) -> bool:
    """`01/02/2024` is in January or in February."""
    match = _YEAR_LAST.match(text)
    return match is not None and int(match[1]) != int(match[3]) and date_order(text) is None


def date_order(text: str) -> DateOrder | None:
    """Whether the day or the month comes first, if this date shows it."""
    if match := _YEAR_LAST.match(text):
        if int(match[3]) > 12:
            return "month"
        if int(match[1]) > 12 or match[2] == ".":
            return "day"
    return None


def parse_date(text: str, order: DateOrder | None) -> int:
    """Epoch milliseconds. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse_other_date(text, order)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND


def _parse_other_date(text: str, order: DateOrder | None) -> datetime:
    from dateutil.parser import parse

    def zone(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:
            raise ValueError  # An abbreviation such as CST stands for several zones.
        return offset

    if len(text) > _MAX_LENGTH:
        raise ValueError
    day_first = order == "day" and _YEAR_LAST.match(text) is not None
    # The parser fills gaps from a default, so a whole date is one on which two defaults agree.
    try:
        first, second = (
            parse(text, default=datetime(year, n, n, tzinfo=UTC), dayfirst=day_first, tzinfos=zone)
            for year, n in ((2000, 1), (2004, 3))
        )
    except ArithmeticError:
        raise ValueError from None
    if first != second:
        raise ValueError
    return first
