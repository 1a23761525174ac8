"""What the sender of an input with a `requestId` is told."""

from berth.model.decisions import Output
from berth.model.open_enum import OpenEnum


class Result(OpenEnum):
    APPLIED = "Applied"
    # It was so already, and nothing changed.
    REPEATED = "Repeated"
    REFUSED = "Refused"


class Cause(OpenEnum):
    """Why a request was refused, or why one that was not may disappoint its sender."""

    INVALID = "Invalid"
    UNKNOWN_QUEUE = "UnknownQueue"
    UNKNOWN_PRIORITY_CLASS = "UnknownPriorityClass"
    QUEUE_FULL = "QueueFull"
    NOT_ALLOWED = "NotAllowed"
    ID_IN_USE = "IdInUse"
    DEPENDENCY_CYCLE = "DependencyCycle"
    INVALID_DEPENDENCY = "InvalidDependency"
    UNKNOWN_GATE = "UnknownGate"
    UNKNOWN_ID = "UnknownId"
    ALREADY_FINISHED = "AlreadyFinished"
    STALE_ATTEMPT = "StaleAttempt"
    UNKNOWN_NODE = "UnknownNode"
    REVISION_CHANGED = "RevisionChanged"
    NEVER_FITS = "NeverFits"
    NO_PLACEMENT = "NoPlacement"


class Answered(Output, tag="request.answered", kw_only=True):
    """The one answer to an input that had this `requestId`."""

    request_id: str
    result: Result
    message: str
    time: int
    # Of the last decision before the request was handled. All that it led to comes later.
    after_seq: int
    # The workload's, if it was about one.
    id: str | None = None
    # Why it was refused.
    reason: Cause | None = None
    # It was not refused, but its sender should see the message.
    warning: Cause | None = None
