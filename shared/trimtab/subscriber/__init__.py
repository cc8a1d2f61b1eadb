"""Users' own services, which handle the cluster's events and offers. See docs/guides/subscribers.md."""

from ..model.api.frameworks import Task
from ..model.api.runs import RunRow
from ..model.messages import NodeStats, OperationEvent
from .context import Context
from .definition import Subscriber
from .framework import Framework, Offer

__all__ = ["Context", "Framework", "NodeStats", "Offer", "OperationEvent", "RunRow", "Subscriber", "Task"]
