"""Command lines, as GNU's getopt_long reads them."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from berth import __version__
from berth.slurm import SLURM_VERSION
from berth.slurm.terminal import SlurmError

# By long name. One that takes no value has "".
Options = dict[str, str]

_ENTRY = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")
_EVERY_COMMAND = "help usage V|version v|verbose"


class Grammar:
    """From words such as `hold`, `J|job-name=` with a value, and `nice?` with an optional one."""

    def __init__(self, words: str, aliases: Mapping[str, str] | None = None) -> None:
        self.long: dict[str, str] = {}
        self.short: dict[str, str] = {}
        self.aliases = aliases or {}
        for word in f"{_EVERY_COMMAND} {words}".split():
            letter, _, name = word.rstrip("=?").rpartition("|")
            self.long[name] = word[-1] if word[-1] in "=?" else ""
            if letter:
                self.short[letter] = name

    def resolve(self, given: str, status: int) -> str:
        """A name may be cut short while it stays unique."""
        name = given.replace("_", "-")
        if name in self.long or name in self.aliases:
            return self.aliases.get(name, name)
        known = {**{each: each for each in self.long}, **self.aliases}
        found = sorted({meant for each, meant in known.items() if each.startswith(name)})
        if len(found) == 1:
            return found[0]
        if found:
            choices = " ".join(f"'--{each}'" for each in found[:8])
            raise _wrong(f"option '--{given}' is ambiguous; possibilities: {choices}", status)
        raise _wrong(f"unrecognized option '--{given[:60]}'", status)


class Arguments(NamedTuple):
    # In their order, with repeats.
    pairs: list[tuple[str, str]]
    rest: list[str]

    @property
    def options(self) -> Options:
        return dict(self.pairs)

    def listed(self, name: str) -> list[str]:
        """The entries of an option that may be repeated, or have commas."""
        return entries(value for each, value in self.pairs if each == name)


def entries(texts: Iterable[str]) -> list[str]:
    """A comma in brackets, as in `12_[1,3]`, divides nothing."""
    return [entry.strip() for text in texts for entry in _ENTRY.findall(text) if entry.strip()]


def variable_for(option: str) -> str:
    """Less its prefix, such as SLURM_."""
    return option.upper().replace("-", "_")


def parse(
    grammar: Grammar, words: Sequence[str], *, stops: bool = False, status: int = 1
) -> Arguments:
    """With `stops`, the first word that is no option begins a command with its own."""
    found, left = Arguments([], []), list(reversed(words))

    def value_for(shown: str) -> str:
        if not left:
            raise _wrong(f"option '{shown}' requires an argument", status)
        return left.pop()

    while left and (word := left.pop()) != "--":
        if word.startswith("--"):
            given, equals, value = word[2:].partition("=")
            takes = grammar.long[name := grammar.resolve(given, status)]
            if equals and not takes:
                raise _wrong(f"option '--{name}' doesn't allow an argument", status)
            found.pairs.append((name, value_for(word) if takes == "=" and not equals else value))
        elif word.startswith("-") and word != "-":
            for place, letter in enumerate(word[1:], 2):
                if letter not in grammar.short:
                    raise _wrong(f"invalid option -- '{letter}'", status)
                takes = grammar.long[name := grammar.short[letter]]
                value = word[place:] if takes else ""
                found.pairs.append((name, value or (value_for(word) if takes == "=" else "")))
                if takes:
                    break
        else:
            found.rest.append(word)
            if stops:
                break
    found.rest.extend(reversed(left))
    return found


def tells_of_itself(options: Options, help: str | None) -> bool:
    """Print the help or the version, if either was asked for."""
    if "help" in options or "usage" in options:
        print(f"{help}\nThis is Berth's. Its docs/slurm.md says where it differs from Slurm's.")
    elif "version" in options:
        print(f"slurm {SLURM_VERSION} (Berth {__version__})")
    else:
        return False
    return True


def _wrong(problem: str, status: int) -> SlurmError:
    command = sys.argv[0]
    text = f'{command}: {problem}\nTry "{command} --help" for more information'
    return SlurmError(text, status, is_bare=True)
