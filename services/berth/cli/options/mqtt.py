"""The options that name an MQTT broker, for `berth agent`, `berth bridge` and `berth up`."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from berth.cli.options.common import Command, add_options
from berth.model.charsets import decode_text
from berth.mqtt.settings import MqttSettings

PASSWORD_VARIABLE = "BERTH_MQTT_PASSWORD"

_FILES = {
    "password_file": f"A file that holds the password. Or set {PASSWORD_VARIABLE}.",
    "ca": "The authority that signed the broker's certificate. Default: the system's.",
    "cert": "A client certificate, for brokers that ask for one.",
    "key": "The client certificate's key, if it is not in the same file.",
}
# What the protocol's two-byte lengths can hold.
_MAX_LOGIN_BYTES = 65535


def mqtt_options(
    *, required: bool, help: str, from_environment: bool = True
) -> Callable[[Command], Command]:
    """Add `--mqtt` and its credentials, and pass them on as one argument, `mqtt`."""
    option = partial(_option, from_environment=from_environment)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_broker(
            *args: Any, mqtt: str | None, mqtt_username: str | None, **rest: Any
        ) -> Any:
            files = {name: rest.pop(f"mqtt_{name}") for name in _FILES}
            if mqtt is None and (mqtt_username or any(files.values())):
                raise click.UsageError("The --mqtt-* options need --mqtt mqtt://HOST:PORT.")
            settings = None if mqtt is None else _settings(mqtt, mqtt_username, **files)
            return command(*args, mqtt=settings, **rest)

        file = click.Path(exists=True, dir_okay=False, path_type=Path)
        options = [
            option("", metavar="URL", required=required, help=help),
            option("_username", metavar="NAME", help="The user to log in as."),
            *(option(f"_{name}", type=file, help=text) for name, text in _FILES.items()),
        ]
        return add_options(with_broker, options)

    return decorate


def _option(suffix: str, *, from_environment: bool, **details: Any) -> Callable[[Command], Command]:
    flag = f"--mqtt{suffix}".replace("_", "-")
    variable = f"BERTH_MQTT{suffix.upper()}" if from_environment else None
    return click.option(flag, envvar=variable, show_envvar=True, **details)


def _settings(
    url: str,
    username: str | None,
    password_file: Path | None,
    ca: Path | None,
    cert: Path | None,
    key: Path | None,
) -> MqttSettings:
    try:
        settings = MqttSettings.parse(url)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--mqtt") from None
    username = username or settings.username
    password = settings.password or os.environ.get(PASSWORD_VARIABLE) or None
    if password_file:
        password = _read_password(password_file)
    if password and not username:
        raise click.UsageError("An MQTT password needs a user: give --mqtt-username.")
    for text in (username or "", password or ""):
        if not text.isprintable() or len(text.encode()) > _MAX_LOGIN_BYTES:
            raise click.UsageError("An MQTT user and password must each be one line of text.")
    if (ca or cert or key) and not settings.tls:
        raise click.UsageError(
            "Certificates are only used over TLS: give --mqtt mqtts://HOST:PORT."
        )
    if key and not cert:
        raise click.UsageError("--mqtt-key needs --mqtt-cert.")
    return replace(
        settings, username=username, password=password, ca_file=ca, cert_file=cert, key_file=key
    )


def _read_password(path: Path) -> str:
    with path.open("rb") as file:
        password = decode_text(file.read(2 * _MAX_LOGIN_BYTES), path).strip()
    if not password:
        raise click.UsageError(f"{path} is empty: put the MQTT password in it.")
    return password
