"""A Kafka client properties file, in Java's names or librdkafka's. No message quotes a secret."""

import codecs
import re
import ssl
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from berth.log.base import LogError
from berth.log.kafka.tokens import ClientCredentials, TokenFile, Tokens

_MAX_BYTES = 1 << 20
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_COMPRESSIONS = ("NONE", "GZIP", "SNAPPY", "LZ4", "ZSTD")
# librdkafka's files have no escapes, so a backslash in one of its passwords is a backslash.
_VERBATIM = ("sasl.username", "sasl.password", "sasl.oauthbearer.client.secret")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}
_TRUSTED_FILES = ("ssl.truststore.location", "ssl.ca.location")
_TRUSTED_TEXT = ("ssl.truststore.certificates", "ssl.ca.pem")
_OWN_FILES = ("ssl.keystore.location", "ssl.certificate.location", "ssl.key.location")
_OWN_TEXT = (
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.certificate.pem",
    "ssl.key.pem",
)


def parse_properties(text: str) -> dict[str, str]:
    found = {}
    lines = iter(re.split(r"\r\n?|\n", text))
    for line in lines:
        line = line.strip()
        if not line or line[0] in "#!":
            continue
        name = re.split(r"[=:\s]", line, maxsplit=1)[0]
        value = re.sub(r"^\s*[=:]?\s*", "", line[len(name) :])
        if name not in _VERBATIM:
            while (len(value) - len(value.rstrip("\\"))) % 2:
                value = value[:-1] + next(lines, "").strip()
            value = _unescape(value)
        found[name] = value
    return found


def _unescape(text: str) -> str:
    text = re.sub(
        r"\\(?:u([0-9a-fA-F]{4})|(.))",
        lambda match: chr(int(match[1], 16)) if match[1] else _ESCAPES.get(match[2], match[2]),
        text,
    )
    # Java escapes a character past U+FFFF as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise LogError(f"{path} is over 1 MiB, which is too large for Kafka client settings.")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _tidy_pem(text: str) -> str:
    """Put back the line breaks that continued lines in a properties file take out."""
    blocks = re.findall(r"(-----BEGIN [A-Z ]+-----)([^-]*)(-----END [A-Z ]+-----)", text)
    return "".join(
        "\n".join([begin, *re.findall(".{1,64}", "".join(body.split())), end, ""])
        for begin, body, end in blocks
    )


class ClientProperties:
    """`connection` holds aiokafka's arguments. Properties that Berth has no use for are ignored."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        try:
            self._values = parse_properties(_read_text(path)) if path else {}
        except OSError as error:
            raise self._error(f"{error.strerror}. Check --kafka-config.") from error
        protocol = self._choice(_PROTOCOLS, "security.protocol") or self._default_protocol()
        self.connection: dict[str, Any] = {
            "client_id": self._values.get("client.id", "berth"),
            "security_protocol": protocol,
        }
        if protocol.endswith("SSL"):
            self.connection["ssl_context"] = self._tls()
        if protocol.startswith("SASL"):
            self.connection |= self._sasl()
        compression = self._choice(_COMPRESSIONS, "compression.type", "compression.codec")
        self.compression = compression.lower() if compression and compression != "NONE" else None

    def _error(self, problem: str) -> LogError:
        return LogError(f"{self.path}: {problem}")

    def _choice(self, choices: tuple[str, ...], *names: str) -> str | None:
        for name in names:
            if value := self._values.get(name, "").upper():
                if value not in choices:
                    raise self._error(f"{name} must be one of {', '.join(choices)}, unquoted.")
                return value
        return None

    def _default_protocol(self) -> str:
        if any(name.startswith(("ssl.", "sasl.")) for name in self._values):
            raise self._error(
                "it has TLS or SASL settings, but no security.protocol, so they would go unused. "
                "Add security.protocol=SASL_SSL, or SSL."
            )
        return "PLAINTEXT"

    def _sasl(self) -> dict[str, Any]:
        mechanism = self._choice(_MECHANISMS, "sasl.mechanism", "sasl.mechanisms")
        if mechanism is None:
            raise self._error(f"sasl.mechanism is missing. Use one of {', '.join(_MECHANISMS)}.")
        options = re.findall(
            r"""([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))""",
            self._values.get("sasl.jaas.config", ""),
        )
        jaas = {name: _unescape("".join(forms)) for name, *forms in options}
        if mechanism == "OAUTHBEARER":
            return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": self._tokens(jaas)}
        username = self._values.get("sasl.username") or jaas.get("username")
        password = self._values.get("sasl.password") or jaas.get("password")
        if not username or not password:
            raise self._error(
                "SASL needs a user name and a password. Set sasl.username and sasl.password, "
                'or username="..." and password="..." in sasl.jaas.config.'
            )
        return {
            "sasl_mechanism": mechanism,
            "sasl_plain_username": username,
            "sasl_plain_password": password,
        }

    def _tokens(self, jaas: dict[str, str]) -> Tokens:
        def setting(*names: str) -> str:
            found = (self._values.get(f"sasl.oauthbearer.{name}") for name in names)
            return next(filter(None, found), "")

        extensions = dict(re.findall(r"(\w+)\s*=\s*([^,]*[^,\s])", setting("extensions")))
        extensions |= {
            k.partition("_")[2]: v for k, v in jaas.items() if k.startswith("extension_")
        }
        url = setting("token.endpoint.url")
        if path := re.fullmatch(r"file:(?://)?([^\0]+)", url):
            return TokenFile(str(self._locate(unquote(path[1]))), extensions)
        if not re.match(r"https?://", url):
            raise self._error(
                "OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url: the https:// address "
                "that grants tokens, or file:PATH for a file that holds one."
            )
        client_id = setting("client.credentials.client.id", "client.id") or jaas.get("clientId")
        secret = setting("client.credentials.client.secret", "client.secret")
        secret = secret or jaas.get("clientSecret", "")
        if not client_id or not secret:
            raise self._error(
                "OAUTHBEARER needs a client's id and secret. Set sasl.oauthbearer.client.id and "
                'sasl.oauthbearer.client.secret, or clientId="..." and clientSecret="..." in '
                "sasl.jaas.config."
            )
        trust = ssl.create_default_context()
        authority = self._values.get("https.ca.location") or jaas.get("ssl.truststore.location")
        if authority and authority != "probe":
            try:
                trust.load_verify_locations(self._locate(authority))
            except (OSError, ValueError) as error:
                raise self._error(f"{authority} is not a file of PEM certificates.") from error
        scope = setting("scope") or jaas.get("scope", "")
        return ClientCredentials(url, extensions, (client_id, secret), scope, trust)

    def _locate(self, name: str) -> Path:
        """A relative path is looked for in the current directory, then beside this file."""
        return self.path.parent / name if self.path and not Path(name).exists() else Path(name)

    def _tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._trust(context)
        self._identify(context)
        names = self._values.get("ssl.endpoint.identification.algorithm", "https")
        verify = self._values.get("enable.ssl.certificate.verification", "").lower() != "false"
        context.check_hostname = verify and names.lower() not in ("", "none")
        if not verify:
            context.verify_mode = ssl.CERT_NONE
        return context

    def _trust(self, context: ssl.SSLContext) -> None:
        location = self._values.get("ssl.ca.location")
        if location and Path(location).is_dir():
            context.load_verify_locations(capath=location)
        elif location != "probe" and (trusted := self._pem(_TRUSTED_FILES, _TRUSTED_TEXT)):
            try:
                context.load_verify_locations(cadata=_tidy_pem(trusted))
            except (ssl.SSLError, ValueError) as error:
                raise self._error("the trust store holds no valid PEM certificate.") from error
        else:
            context.load_default_certs()

    def _identify(self, context: ssl.SSLContext) -> None:
        if own := self._pem(_OWN_FILES, _OWN_TEXT):
            # Python reads a key only from a file. This one is private to the user.
            with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
                file.write(own)
                file.flush()
                try:
                    # Without a password, OpenSSL would ask for one on the terminal.
                    password = self._values.get("ssl.key.password", "")
                    context.load_cert_chain(file.name, password=password)
                except (ssl.SSLError, ValueError) as error:
                    raise self._error(
                        "cannot load the client's certificate and key. Check that both are given, "
                        "that they belong together, and that ssl.key.password is right."
                    ) from error

    def _pem(self, files: tuple[str, ...], inline: tuple[str, ...]) -> str:
        parts = [self._pem_file(name) for name in files if self._values.get(name)]
        parts += [
            _tidy_pem(self._values[name]) or "\n" for name in inline if self._values.get(name)
        ]
        return "\n".join(parts)

    def _pem_file(self, name: str) -> str:
        file = self._locate(self._values[name])
        try:
            text = _read_text(file)
        except OSError as error:
            raise self._error(f"{name}: {file}: {error.strerror}.") from error
        if "-----BEGIN " in text:
            return text
        remedy = (
            f"keytool -list -rfc -keystore {file} > ca.pem"
            if name in _TRUSTED_FILES
            else f"keytool -importkeystore -srckeystore {file} -destkeystore client.p12 "
            "-deststoretype PKCS12 && openssl pkcs12 -in client.p12 -out client.pem"
        )
        raise self._error(
            f"{name}: {file} is not PEM, and Berth reads no JKS or PKCS12 store. "
            f"Convert it, and name the result instead: {remedy}"
        )
