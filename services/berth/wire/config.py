"""A config from parsed JSON or YAML."""

from contextlib import suppress
from itertools import islice

import msgspec

from berth.model.config import Config
from berth.model.errors import BerthError
from berth.wire.codec import read_amounts
from berth.wire.config_defaults import without_later_defaults
from berth.wire.config_rules import broken_rules
from berth.wire.config_shape import MAX_PROBLEMS, ShapeCheck, Spelling, TooManyProblems
from berth.wire.problems import Problem, list_problems


class ConfigError(BerthError):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(list_problems(problems))
        self.problems = problems


def parse_config(document: object, spelling: Spelling | None = None) -> Config:
    """Check a config whole, and raise a `ConfigError` with all that is wrong with it.

    With `spelling`, a YAML scalar without quotes is read as its field needs: `true` can be a label.
    """
    shape = ShapeCheck(spelling)
    config = None
    try:
        if spelling is None and isinstance(document, dict):
            with suppress(msgspec.ValidationError):
                config = _convert(document)
        if config is None:
            config = _convert(shape.conform(document))
        elif config.flavors and isinstance(document, dict):
            # Taints and tolerations are shared with events, so their types pass unknown fields.
            shape.conform({"flavors": document["flavors"]})
    except TooManyProblems:
        raise ConfigError(shape.problems) from None
    if problems := [*shape.problems, *islice(broken_rules(config, shape.is_intact), MAX_PROBLEMS)]:
        raise ConfigError(problems)
    return without_later_defaults(config)


def _convert(document: object) -> Config:
    return msgspec.convert(document, Config, dec_hook=read_amounts)
