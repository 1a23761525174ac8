"""What the sender of an input with a `requestId` is told."""

from berth.model.decisions import Output
from berth.model.open_enum import OpenEnum
from berth.model.status import WaitReason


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


NEVER_FITS_BECAUSE = {
    WaitReason.NO_QUOTA_FOR_RESOURCE: "its queue has no quota for a resource that it asks for",
    WaitReason.NO_MATCHING_FLAVOR: "no flavor of its queue suits its selectors and tolerations",
    WaitReason.EXCEEDS_MAX_QUOTA: "it asks for more than its queue could ever have",
    WaitReason.NO_TOPOLOGY: "its topology needs placement, and levels that the config has",
    WaitReason.NO_NODE_FITS: "the open nodes could not take it, even if they were empty",
}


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
    # With `NeverFits`: whether that is for its queue or for the nodes.
    wait_reason: WaitReason | None = None
