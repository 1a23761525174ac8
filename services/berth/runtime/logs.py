"""Structured logs: JSON Lines for machines, and one readable line for people."""

import logging
import sys
from datetime import UTC, datetime

import orjson

from berth.model.text import plain


class Logger:
    """A fixed message, with whatever varies in fields: `logger.info("took over", seq=7)`."""

    def __init__(self, service: str) -> None:
        self._logger = logging.getLogger(f"berth.{service}")

    def debug(self, message: str, /, **fields: object) -> None:
        self._logger.debug(message, extra={"fields": fields})

    def info(self, message: str, /, **fields: object) -> None:
        self._logger.info(message, extra={"fields": fields})

    def warning(self, message: str, /, **fields: object) -> None:
        self._logger.warning(message, extra={"fields": fields})

    def error(self, message: str, /, **fields: object) -> None:
        self._logger.error(message, extra={"fields": fields})


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": record.name.removeprefix("berth."),
            "message": record.getMessage(),
        }
        fields = getattr(record, "fields", {})
        entry |= {name: value for name, value in fields.items() if name not in entry}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        try:
            return orjson.dumps(entry, default=str).decode()
        except TypeError:  # A lone surrogate, or an integer past 64 bits.
            return orjson.dumps({k: ascii(v).strip("'") for k, v in entry.items()}).decode()


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__(datefmt="%H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        service = record.name.removeprefix("berth.")
        line = f"{self.formatTime(record, self.datefmt)} {service}: {level}{record.getMessage()}"
        if fields := getattr(record, "fields", None):
            line += f" ({', '.join(f'{name}: {value}' for name, value in fields.items())})"
        trace = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        return "\n".join(map(plain, [line, *trace]))


def configure_logging(formatter: logging.Formatter, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("berth").setLevel(level.upper())
    # These log every retry of an outage, and every malformed request. Berth says what matters once.
    for library in ("aiokafka", "mqtt", "aiohttp.server"):
        logging.getLogger(library).setLevel("WARNING" if level == "debug" else "CRITICAL")
