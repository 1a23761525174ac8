"""Reading a Kafka client properties file, Java's or librdkafka's. No message quotes a secret."""

import re
from pathlib import Path

import javaproperties

from berth.log.base import LogError
from berth.model.charsets import NotText, decode_text

_MAX_BYTES = 1 << 20
# librdkafka's files have no escapes, so a backslash in one of its passwords is a backslash.
_VERBATIM = re.compile(r"sasl\.(username|password|oauthbearer\.client\.secret)[=:\s]")
_BAD_ESCAPE = r"\u must be followed by four hex digits. For a backslash, write two."


def read_text(path: Path) -> str:
    """Raises `OSError` or `NotText`."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise LogError(f"{path} is over 1 MiB, which is too large for Kafka client settings.")
    return decode_text(data, path)


class PropertiesFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self.values = self._parse(read_text(path))
        except OSError as error:
            raise self.error(f"{error.strerror}. Check --kafka-config.") from error
        except NotText:
            raise self.error(
                "this is not text. --kafka-config names a properties file, which names any stores."
            ) from None

    def get(self, name: str, default: str = "") -> str:
        return self.values.get(name, default)

    def choice(self, choices: tuple[str, ...], *names: str) -> str | None:
        """The first of `names` that is set, in capitals."""
        for name in names:
            if value := self.get(name).upper():
                if value not in choices:
                    raise self.error(f"{name} must be one of {', '.join(choices)}, unquoted.")
                return value
        return None

    def locate(self, name: str) -> Path:
        """A relative path is looked for in the current directory, then beside this file."""
        return Path(name) if Path(name).exists() else self._path.parent / name

    def unescape(self, option: str) -> str:
        """An option in sasl.jaas.config is escaped twice."""
        try:
            return _encodable(javaproperties.unescape(option))
        except javaproperties.InvalidUEscapeError:
            raise self.error(r"sasl.jaas.config: for a backslash in quotes, write four.") from None

    def error(self, problem: str) -> LogError:
        return LogError(f"{self._path}: {problem}")

    def _parse(self, text: str) -> dict[str, str]:
        # Java would keep a blank at a line's end, where nobody sees it or means it.
        lines = (line.strip() for line in re.split(r"\r\n?|\n", text))
        escaped = (line.replace("\\", "\\\\") if _VERBATIM.match(line) else line for line in lines)
        values, number = {}, 1
        try:
            for entry in javaproperties.parse("\n".join(escaped)):
                if isinstance(entry, javaproperties.KeyValue):
                    values[entry.key] = _encodable(entry.value)
                number += entry.source.count("\n")
        except javaproperties.InvalidUEscapeError:
            raise self.error(f"line {number}: {_BAD_ESCAPE}") from None
        return values


def _encodable(text: str) -> str:
    """An escape can give half of a character past U+FFFF, which no login could send."""
    return text.encode(errors="replace").decode()
