"""Berth decides who runs, when and where on a shared fleet."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berth.client.api import Client
    from berth.client.attempt import Attempt, Interrupted, WorkFailed
    from berth.client.blocking import BlockingClient
    from berth.client.looking import Explanation, WorkloadInfo
    from berth.client.requests import Refused
    from berth.client.submissions import TaskIds, Workload
    from berth.client.values import Admission, Decision, NotAdmitted, Output, Result
    from berth.model.errors import BerthError, Forbidden, NotFound

__version__ = "0.2.0"

__all__ = [
    "Admission",
    "Attempt",
    "BerthError",
    "BlockingClient",
    "Client",
    "Decision",
    "Explanation",
    "Forbidden",
    "Interrupted",
    "NotAdmitted",
    "NotFound",
    "Output",
    "Refused",
    "Result",
    "TaskIds",
    "WorkFailed",
    "Workload",
    "WorkloadInfo",
]

# Every command imports this file, so a name's module is loaded only when the name is used.
_MODULES = {
    "Admission": "client.values",
    "Attempt": "client.attempt",
    "BerthError": "model.errors",
    "BlockingClient": "client.blocking",
    "Client": "client.api",
    "Decision": "client.values",
    "Explanation": "client.looking",
    "Forbidden": "model.errors",
    "Interrupted": "client.attempt",
    "NotAdmitted": "client.values",
    "NotFound": "model.errors",
    "Output": "client.values",
    "Refused": "client.requests",
    "Result": "client.values",
    "TaskIds": "client.submissions",
    "WorkFailed": "client.attempt",
    "Workload": "client.submissions",
    "WorkloadInfo": "client.looking",
}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for valid.

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'berth' has no attribute {name!r}")
        return getattr(import_module(f"berth.{_MODULES[name]}"), name)

    def __dir__():
        return [*__all__, "__version__"]
