"""Who the caller is, and tokens."""

from berth.model.api import Caller, NewToken, TokenInfo, TokenRequest, Tokens
from berth.model.errors import NotFound
from berth.server.routing import Access, Call, Routes

routes = Routes()


@routes.add("GET", "/me", Access.USER, reply=Caller)
async def get_caller(call: Call) -> Caller:
    """Who the server takes you for."""
    return call.caller


@routes.add("POST", "/tokens", Access.ADMIN, body=TokenRequest, reply=NewToken)
async def create_token(call: Call) -> NewToken:
    """Make a token. Only its hash is kept."""
    return await call.backend.tokens.create(await call.body(TokenRequest))


@routes.add("GET", "/tokens", Access.USER, reply=Tokens)
async def list_tokens(call: Call) -> Tokens:
    """Your tokens or, for an admin, everyone's."""
    tokens = await call.backend.tokens.all()
    return Tokens(items=[token for token in tokens if call.caller.may_act_for(token.user)])


@routes.add("DELETE", "/tokens/{id}", Access.USER, reply=TokenInfo)
async def revoke_token(call: Call) -> TokenInfo:
    """Revoke one of your tokens or, as an admin, anyone's."""
    if call.path["id"] not in [token.id for token in (await list_tokens(call)).items]:
        raise NotFound("you have no such token: `berth token list` gives their ids")
    return await call.backend.tokens.revoke(call.path["id"])
