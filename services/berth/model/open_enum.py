"""Names that a later release may add to."""

from enum import StrEnum
from typing import Self


class OpenEnum(StrEnum):
    """Any text is a value. One that is not listed equals its own text, and no listed member."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_ = member._value_ = value
        return member
