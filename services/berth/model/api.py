"""What all of the HTTP API shares, and its messages about requests and identity."""

from typing import Annotated

from msgspec import Meta

from berth.model.events import DEFAULT_GATE
from berth.model.limits import Integer, Millis, Name, PositiveSeconds, ShortText
from berth.model.replies import Answered, Cause
from berth.model.status import View

PREFIX = "/api/v1"
# Where the routes that only look are served with no login, if they are.
PUBLIC_PREFIX = "/api/public"

MAX_BATCH_EVENTS = 1000
MAX_BATCH_BYTES = 5 << 20
MAX_GROUPS = 256


class Problem(View, kw_only=True):
    """The body of every error."""

    error: str
    # If the scheduler refused a request, or would have.
    reason: Cause | None = None
    id: str | None = None


class Caller(View, kw_only=True):
    """Who the server takes a request to be from."""

    user: str
    groups: tuple[str, ...] = ()
    admin: bool = False

    def may_act_for(self, owner: str | None) -> bool:
        return self.admin or self.user == owner


class Answers(View, kw_only=True):
    """One for each event. Null if the bus has the event, but no scheduler has answered yet."""

    answers: list[Answered | None]


class Unanswered(View, kw_only=True):
    """The bus has the request, but no scheduler has answered yet. Sending it again is harmless."""

    id: str | None = None
    message: str


class PriorityChange(View, kw_only=True):
    priority: Integer


class Gate(View, kw_only=True):
    gate: Name = DEFAULT_GATE
    # Only an admin can set or lift an operator's gate.
    operator: bool = False


class Cordon(View, kw_only=True):
    """The fields of a `node.cordoned`."""

    cordoned: bool = True
    drain: bool = False
    start_time: Millis | None = None
    end_time: Millis | None = None
    reason: Name | None = None


class TokenRequest(View, kw_only=True):
    user: Name
    groups: Annotated[tuple[Name, ...], Meta(max_length=MAX_GROUPS)] = ()
    expires_in_seconds: PositiveSeconds | None = None
    note: ShortText = ""


class TokenInfo(View, kw_only=True):
    """All of a token but its secret."""

    id: str
    user: str
    groups: tuple[str, ...] = ()
    created_time: int
    expires_time: int | None = None
    note: str = ""


class NewToken(TokenInfo, kw_only=True):
    # It is shown only this once.
    token: str


class Tokens(View, kw_only=True):
    items: list[TokenInfo]
