"""Berth decides who runs, when and where on a shared fleet."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berth.client.api import Client
    from berth.client.blocking import BlockingClient
    from berth.client.execution.attempt import Attempt, Interrupted, WorkFailed
    from berth.client.listings import Explanation, WorkloadInfo
    from berth.client.producing.requests import Refused
    from berth.client.producing.submissions import TaskIds, Workload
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
    "Attempt": "client.execution.attempt",
    "BerthError": "model.errors",
    "BlockingClient": "client.blocking",
    "Client": "client.api",
    "Decision": "client.values",
    "Explanation": "client.listings",
    "Forbidden": "model.errors",
    "Interrupted": "client.execution.attempt",
    "NotAdmitted": "client.values",
    "NotFound": "model.errors",
    "Output": "client.values",
    "Refused": "client.producing.requests",
    "Result": "client.values",
    "TaskIds": "client.producing.submissions",
    "WorkFailed": "client.execution.attempt",
    "Workload": "client.producing.submissions",
    "WorkloadInfo": "client.listings",
}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for valid.

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'berth' has no attribute {name!r}")
        return getattr(import_module(f"berth.{_MODULES[name]}"), name)

    def __dir__():
        return [*__all__, "__version__"]
