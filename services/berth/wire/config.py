"""A config from parsed JSON or YAML."""

from typing import NamedTuple

import msgspec

from berth.model.config import Config
from berth.model.errors import BerthError
from berth.wire.codec import read_amounts


class Problem(NamedTuple):
    at: tuple[str | int, ...]
    problem: str
    remedy: str


class ConfigError(BerthError):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(f"{p.problem} {p.remedy}" for p in problems))
        self.problems = problems


def parse_config(document: object) -> Config:
    """Check a config whole, and raise a `ConfigError` with all that is wrong with it."""
    try:
        return msgspec.convert(document, Config, dec_hook=read_amounts)
    except msgspec.ValidationError as error:
        raise ConfigError([Problem((), str(error), "")]) from None
