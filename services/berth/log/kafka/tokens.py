"""OAuth tokens for SASL/OAUTHBEARER: from a file, or by the client credentials grant."""

import asyncio
import re
import ssl
import time
from abc import abstractmethod
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider

from berth.model.charsets import NotText, decode_text

_ASK_SECONDS = 5.0
_MAX_BYTES = 1 << 20
# A connection that logs in with a token may be closed when that expires, so each gets a young one.
_REUSE_SHARE = 0.5
# RFC 6750. Anything else could add fields to the login.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")


class NoToken(OSError):
    """An `OSError`, so that aiokafka takes it for a failed connection. It quotes no secret."""

    def __init__(self, problem: str, *, may_pass: bool = False) -> None:
        super().__init__(problem)
        self.may_pass = may_pass


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Asked at each login, from any thread."""

    def __init__(self, source: str, extensions: dict[str, str]) -> None:
        self._source = source
        self._extensions = extensions

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        token = await self._get()
        if not _TOKEN.fullmatch(token):
            raise NoToken(f"{self._source} gave something other than a token")
        return token

    @abstractmethod
    async def _get(self) -> str: ...


class TokenFile(Tokens):
    """Another program keeps the file fresh."""

    async def _get(self) -> str:
        try:
            with Path(self._source).open("rb") as file:
                token = decode_text(file.read(_MAX_BYTES), self._source).strip()
        except NotText:
            raise NoToken(f"{self._source} holds something other than a token") from None
        except OSError as error:
            raise NoToken(f"{self._source}: {error.strerror}") from None
        if not token:  # It may be in the middle of being written.
            raise NoToken(f"{self._source} is empty", may_pass=True)
        return token


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class ClientCredentials(Tokens):
    """RFC 6749, section 4.4."""

    def __init__(
        self,
        url: str,
        extensions: dict[str, str],
        client: tuple[str, str],
        scope: str,
        trust: ssl.SSLContext,
    ) -> None:
        # Errors name the endpoint without its user and query, which may hold secrets.
        super().__init__(re.sub(r"(?<=//)[^/]*@|\?.*", "", url), extensions)
        self._url, self._client, self._trust = url, client, trust
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._token = ""
        # By the wall clock, which goes on while a machine sleeps.
        self._granted = self._lifetime = 0.0

    async def _get(self) -> str:
        if not self._is_younger(_REUSE_SHARE):
            try:
                asked, grant = time.time(), await self._ask()
                self._token, self._lifetime = grant.access_token, grant.expires_in
                self._granted = asked
            except NoToken as error:
                if not (error.may_pass and self._is_younger(1)):
                    raise
        return self._token

    def _is_younger(self, share: float) -> bool:
        return 0 <= time.time() - self._granted < share * self._lifetime

    async def _ask(self) -> _Grant:
        import aiohttp  # It is slow to import.

        source = self._source
        client_id, secret = map(quote_plus, self._client)
        login = {"Authorization": f"Basic {b64encode(f'{client_id}:{secret}'.encode()).decode()}"}
        try:
            async with (
                asyncio.timeout(_ASK_SECONDS),
                aiohttp.ClientSession(trust_env=True) as session,
                session.post(
                    self._url,
                    data=self._form,
                    headers=login,
                    ssl=self._trust,
                    allow_redirects=False,
                ) as response,
            ):
                status, body = response.status, await response.read()
        except aiohttp.ClientConnectorCertificateError:
            raise NoToken(f"{source} has a certificate that is not trusted") from None
        except ValueError:
            raise NoToken(f"{source} cannot be used as a URL") from None
        except (aiohttp.ClientError, OSError):
            raise NoToken(f"{source} does not answer", may_pass=True) from None
        if status in (400, 401, 403):
            raise NoToken(f"{source} refused the client's id, secret or scope (HTTP {status})")
        if status != 200:
            may_pass = status in (408, 429) or status >= 500
            raise NoToken(f"{source} answered with HTTP {status}", may_pass=may_pass)
        try:
            return msgspec.json.decode(body, type=_Grant, strict=False)
        except (msgspec.DecodeError, UnicodeError):
            raise NoToken(f"{source} answered without an access_token") from None
