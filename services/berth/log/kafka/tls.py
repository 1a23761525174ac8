"""The TLS settings of a client properties file."""

import re
import ssl
import tempfile
from pathlib import Path

from berth.log.kafka.properties_file import PropertiesFile, read_text
from berth.model.charsets import NotText

_TRUSTED_FILES = ("ssl.truststore.location", "ssl.ca.location")
_TRUSTED_TEXT = ("ssl.truststore.certificates", "ssl.ca.pem")
_OWN_FILES = ("ssl.keystore.location", "ssl.certificate.location", "ssl.key.location")
_OWN_TEXT = (
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.certificate.pem",
    "ssl.key.pem",
)


def tls_context(file: PropertiesFile) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _trust(file, context)
    _identify(file, context)
    names = file.get("ssl.endpoint.identification.algorithm", "https")
    verify = file.get("enable.ssl.certificate.verification").lower() != "false"
    context.check_hostname = verify and names.lower() not in ("", "none")
    if not verify:
        context.verify_mode = ssl.CERT_NONE
    return context


def _trust(file: PropertiesFile, context: ssl.SSLContext) -> None:
    location = file.get("ssl.ca.location")
    if location and Path(location).is_dir():
        context.load_verify_locations(capath=location)
    elif location != "probe" and (trusted := _pem(file, _TRUSTED_FILES, _TRUSTED_TEXT)):
        try:
            context.load_verify_locations(cadata=_tidy_pem(trusted))
        except (ssl.SSLError, ValueError) as error:
            raise file.error("the trust store holds no valid PEM certificate.") from error
    else:
        context.load_default_certs()


def _identify(file: PropertiesFile, context: ssl.SSLContext) -> None:
    if own := _pem(file, _OWN_FILES, _OWN_TEXT):
        # Python reads a key only from a file. This one is private to the user.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as copy:
            copy.write(own)
            copy.flush()
            try:
                # Without a password, OpenSSL would ask for one on the terminal.
                password = file.get("ssl.key.password")
                context.load_cert_chain(copy.name, password=password)
            except (ssl.SSLError, ValueError) as error:
                raise file.error(
                    "cannot load the client's certificate and key. Check that both are given, "
                    "that they belong together, and that ssl.key.password is right."
                ) from error


def _pem(file: PropertiesFile, files: tuple[str, ...], inline: tuple[str, ...]) -> str:
    parts = [_pem_file(file, name) for name in files if file.get(name)]
    parts += [_tidy_pem(file.get(name)) or "\n" for name in inline if file.get(name)]
    return "\n".join(parts)


def _pem_file(file: PropertiesFile, name: str) -> str:
    path = file.locate(file.get(name))
    try:
        if "-----BEGIN " in (text := read_text(path)):
            return text
    except NotText:
        pass
    except OSError as error:
        raise file.error(f"{name}: {path}: {error.strerror}.") from error
    remedy = (
        f"keytool -list -rfc -keystore {path} > ca.pem"
        if name in _TRUSTED_FILES
        else f"keytool -importkeystore -srckeystore {path} -destkeystore client.p12 "
        "-deststoretype PKCS12 && openssl pkcs12 -in client.p12 -out client.pem"
    )
    raise file.error(
        f"{name}: {path} is not PEM, and Berth reads no JKS or PKCS12 store. "
        f"Convert it, and name the result instead: {remedy}"
    )


def _tidy_pem(text: str) -> str:
    """Put back the line breaks that continued lines in a properties file take out."""
    blocks = re.findall(r"(-----BEGIN [A-Z ]+-----)([^-]*)(-----END [A-Z ]+-----)", text)
    return "".join(
        "\n".join([begin, *re.findall(".{1,64}", "".join(body.split())), end, ""])
        for begin, body, end in blocks
    )
