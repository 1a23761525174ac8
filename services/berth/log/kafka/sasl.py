"""The SASL settings of a client properties file."""

import re
import ssl
from typing import Any
from urllib.parse import unquote

from berth.log.kafka.properties_file import PropertiesFile
from berth.log.kafka.tokens import ClientCredentials, TokenFile, Tokens

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_JAAS_OPTION = re.compile(
    r"""([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"""
)


def sasl_settings(file: PropertiesFile) -> dict[str, Any]:
    """As arguments for aiokafka."""
    mechanism = file.choice(_MECHANISMS, "sasl.mechanism", "sasl.mechanisms")
    if mechanism is None:
        raise file.error(f"sasl.mechanism is missing. Use one of {', '.join(_MECHANISMS)}.")
    options = _JAAS_OPTION.findall(file.get("sasl.jaas.config"))
    jaas = {name: file.unescape("".join(forms)) for name, *forms in options}
    if mechanism == "OAUTHBEARER":
        return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": _tokens(file, jaas)}
    username = file.get("sasl.username") or jaas.get("username")
    password = file.get("sasl.password") or jaas.get("password")
    if not username or not password:
        raise file.error(
            "SASL needs a user name and a password. Set sasl.username and sasl.password, "
            'or username="..." and password="..." in sasl.jaas.config.'
        )
    return {
        "sasl_mechanism": mechanism,
        "sasl_plain_username": username,
        "sasl_plain_password": password,
    }


def _tokens(file: PropertiesFile, jaas: dict[str, str]) -> Tokens:
    def setting(*names: str) -> str:
        found = (file.get(f"sasl.oauthbearer.{name}") for name in names)
        return next(filter(None, found), "")

    extensions = dict(re.findall(r"(\w+)\s*=\s*([^,]*[^,\s])", setting("extensions")))
    extensions |= {k.partition("_")[2]: v for k, v in jaas.items() if k.startswith("extension_")}
    url = setting("token.endpoint.url")
    if path := re.fullmatch(r"file:(?://)?([^\0]+)", url):
        return TokenFile(str(file.locate(unquote(path[1]))), extensions)
    if not re.match(r"https?://", url):
        raise file.error(
            "OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url: the https:// address "
            "that grants tokens, or file:PATH for a file that holds one."
        )
    client_id = setting("client.credentials.client.id", "client.id") or jaas.get("clientId")
    secret = setting("client.credentials.client.secret", "client.secret")
    secret = secret or jaas.get("clientSecret", "")
    if not client_id or not secret:
        raise file.error(
            "OAUTHBEARER needs a client's id and secret. Set sasl.oauthbearer.client.id and "
            'sasl.oauthbearer.client.secret, or clientId="..." and clientSecret="..." in '
            "sasl.jaas.config."
        )
    trust = ssl.create_default_context()
    authority = file.get("https.ca.location") or jaas.get("ssl.truststore.location")
    if authority and authority != "probe":
        try:
            trust.load_verify_locations(file.locate(authority))
        except (OSError, ValueError) as error:
            raise file.error(f"{authority} is not a file of PEM certificates.") from error
    scope = setting("scope") or jaas.get("scope", "")
    return ClientCredentials(url, extensions, (client_id, secret), scope, trust)
