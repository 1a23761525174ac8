"""A config for people, as YAML that `berth apply` takes back."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec
import yaml

from berth.model.config import Config
from berth.model.quantity import Amount, Resources, format_amount
from berth.model.text import plain

# Text that no YAML reader takes for anything else, once the dumper has quoted words such as `no`.
_SURELY_TEXT = re.compile(r"(?![Nn]one$)[A-Za-z][\w./-]*|\d+[MGTPE]i", re.ASCII)
_ONE_LINE = 1 << 30


def entries_of(mapping: Mapping[str, Any]) -> dict[str, object]:
    if isinstance(mapping, Resources):
        return {name: Amount(milli) for name, milli in mapping.pairs}
    return dict(mapping)


def to_yaml(config: Config) -> str:
    return _dump(_for_people(config) or {"queues": {}}, flow=None, width=100)


def inline(value: object) -> str:
    return _dump([_for_people(value)], flow=True, width=_ONE_LINE).strip()[1:-1]


def _for_people(value: object) -> object:
    return msgspec.to_builtins(value, enc_hook=_amounts, builtin_types=[Decimal])


def _amounts(value: object) -> object:
    if isinstance(value, Resources):
        return entries_of(value)
    assert isinstance(value, Amount)
    text = format_amount(value)
    return text if text.endswith("i") else Decimal(text)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    style = None if _SURELY_TEXT.fullmatch(text) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_number(dumper: Any, number: float | Decimal) -> Any:
    if number == int(number):
        return dumper.represent_int(int(number))
    return dumper.represent_scalar("tag:yaml.org,2002:float", f"{Decimal(str(number)):f}")


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(float, _represent_number)
_Dumper.add_representer(Decimal, _represent_number)


def _dump(value: object, *, flow: bool | None, width: int) -> str:
    text: str = yaml.dump(
        value,
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=width,
    )
    # What `plain` spells out can only stand between double quotes, where YAML reads it back.
    return "\n".join(map(plain, text.split("\n")))
