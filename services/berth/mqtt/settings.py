"""Where an MQTT broker is, and how to log in to it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote, urlsplit

from berth.model.errors import BerthError

if TYPE_CHECKING:
    import ssl

# The least with which the bridge works, what deploy/mosquitto.conf allows, and what MQTT does.
MIN_PACKET_BYTES = 4 << 10
DEFAULT_PACKET_BYTES = 16 << 20
MAX_PACKET_BYTES = (256 << 20) - 1

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class MqttSettings:
    host: str
    port: int
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read `mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT]`. No error repeats any of it."""
        form = "write it as mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS"
        try:
            parts = urlsplit(url.strip())
            port = parts.port
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise ValueError(f"its host or port is not valid: {form}") from None
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or port == 0:
            raise ValueError(form)
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError(
                "nothing may follow the port. Topics start with the pool's name, and a password "
                "in a URL needs its /, ? and # percent-encoded"
            )
        settings = cls(
            parts.hostname, port or _DEFAULT_PORTS[parts.scheme], parts.scheme == "mqtts"
        )
        return replace(
            settings,
            username=unquote(parts.username or "") or None,
            password=unquote(parts.password or "") or None,
        )

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"

    def tls_context(self) -> "ssl.SSLContext | None":
        """Checks the broker's certificate and name. The files are read at each connection."""
        if not self.tls:
            return None
        import ssl

        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError:
            raise BerthError(f"{self.ca_file}: --mqtt-ca needs certificates in PEM form") from None
        if self.cert_file:
            try:
                # An empty passphrase, so that an encrypted key fails and does not prompt.
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except OSError:
                raise BerthError(
                    f"{self.cert_file}: --mqtt-cert and --mqtt-key need a certificate and its own "
                    "unencrypted key, in PEM form"
                ) from None
        return context
