"""What a handler says of an input, for a sender who asked."""

from typing import NamedTuple

from berth.model.replies import Cause, Result
from berth.model.status import WaitReason


class Verdict(NamedTuple):
    result: Result
    message: str
    cause: Cause | None = None
    wait_reason: WaitReason | None = None


DONE = Verdict(Result.APPLIED, "it was applied")


def applied(message: str, warning: Cause | None = None) -> Verdict:
    return Verdict(Result.APPLIED, message, warning)


def repeated(message: str, warning: Cause | None = None) -> Verdict:
    return Verdict(Result.REPEATED, message, warning)


def refused(reason: Cause, message: str) -> Verdict:
    return Verdict(Result.REFUSED, message, reason)
