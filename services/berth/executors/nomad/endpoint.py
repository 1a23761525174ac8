"""Where Nomad is and how to log in, from the variables that its own command reads."""

import ssl
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from berth.model.errors import BerthError

_DEFAULT_ADDRESS = "http://127.0.0.1:4646"


@dataclass(frozen=True)
class Endpoint:
    # It has no password, so it may be shown.
    url: str
    # The namespace, and any region.
    scope: dict[str, str]
    headers: dict[str, str] = field(repr=False)
    tls: ssl.SSLContext | None
    server_name: str | None

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "Endpoint":
        given = {
            name.removeprefix("NOMAD_"): value.strip()
            for name, value in environment.items()
            if name.startswith("NOMAD_") and value.strip()
        }
        try:
            address = urlsplit(given.get("ADDR", _DEFAULT_ADDRESS))
            is_valid = (
                address.scheme in ("http", "https") and address.hostname and address.port != 0
            )
        except ValueError:
            is_valid = False
        if not is_valid:
            raise BerthError(f"NOMAD_ADDR is not a URL: write it like {_DEFAULT_ADDRESS}")
        login, _, host = address.netloc.rpartition("@")

        scope = {"namespace": given.get("NAMESPACE", "default")}
        if scope["namespace"] == "*":
            raise BerthError("NOMAD_NAMESPACE is *: name the one namespace that jobs are to run in")
        if "REGION" in given:
            scope["region"] = given["REGION"]

        headers = {}
        if token := given.get("TOKEN"):
            if not (token.isascii() and token.isprintable()):
                raise BerthError("NOMAD_TOKEN is not a token: give its Secret ID alone")
            headers["X-Nomad-Token"] = token
        if login := given.get("HTTP_AUTH") or unquote(login):
            pair = (login if ":" in login else f"{login}:").encode(errors="surrogateescape")
            headers["Authorization"] = f"Basic {b64encode(pair).decode()}"

        url = f"{address.scheme}://{host}{address.path.rstrip('/')}"
        if address.scheme == "http":
            return cls(url, scope, headers, None, None)
        return cls(url, scope, headers, _tls(given), given.get("TLS_SERVER_NAME"))


def _tls(given: Mapping[str, str]) -> ssl.SSLContext:
    names = "NOMAD_CACERT or NOMAD_CAPATH"
    try:
        context = ssl.create_default_context(cafile=given.get("CACERT"))
        if "CAPATH" in given:
            # OpenSSL would look only at files that are named by their hash.
            for path in sorted(Path(given["CAPATH"]).iterdir()):
                if path.is_file():
                    context.load_verify_locations(path)
        names = "NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY"
        if "CLIENT_CERT" in given:
            # An empty password, or OpenSSL would ask the terminal for one.
            context.load_cert_chain(given["CLIENT_CERT"], given.get("CLIENT_KEY"), password="")
    except OSError as error:
        raise BerthError(f"cannot use {names}: {error.strerror}. Give PEM files.") from None
    if given.get("SKIP_VERIFY", "").lower() in ("1", "t", "true"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
