"""The Python client of the api, which the command line uses too, with its errors and its replies' types."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..documents.folders import read_paths
from ..model.api.advice import Advice, NodesNeeded, Remark, SlotAdvice, WorkloadAdvice
from ..model.api.collection import Collection, CollectionPreview, Verdict
from ..model.api.events import EventPage
from ..model.api.explanations import Explanation, Top
from ..model.api.findings import Checkup, Finding
from ..model.api.listings import (
    AllocationRow,
    AuditReport,
    EndpointRow,
    LimitAbove,
    NodeRow,
    OperationRow,
    Outage,
    PoolRow,
    RemovedTenant,
    RouteRow,
    ServiceRow,
    TenantRow,
    WorkloadRow,
)
from ..model.api.log_pages import AccessLogPage, LogBlock, LogLines, LogPage
from ..model.api.plans import (
    CarryForecast,
    Landing,
    MovePreview,
    NewNode,
    Plan,
    PlannedDocument,
    PlannedMove,
    RoomMove,
    Victim,
)
from ..model.api.rebalancing import Condition, MoveRow, Rebalanced, RebalancingState
from ..model.api.runs import Dispatched, RunRow, ScheduleRow
from ..model.api.tokens import NewToken, TokenRow
from ..model.api.usage import Mark, UsageHistory, UsageSeries
from ..model.api.versions import Applied, Deleted, FieldChange, VersionRow
from ..model.api.volumes import BackupRow, BackupState, ReplicaAfter, TransferRow, VolumeRow
from ..model.errors import BadInput, Conflict, Denied, NotFound, QueueFull, TrimtabError, Unavailable
from ..model.secrets import SecretChange, SecretRow
from .ca import fetch_ca
from .client import Client
from .exec import Exec

__all__ = [
    "AccessLogPage",
    "Advice",
    "AllocationRow",
    "Applied",
    "AuditReport",
    "Backup",
    "BackupRow",
    "BackupState",
    "BadInput",
    "CarryForecast",
    "Checkup",
    "Client",
    "Collection",
    "CollectionPreview",
    "Condition",
    "Conflict",
    "ConsumerRow",
    "DeadLetter",
    "DeadLetterPage",
    "Deleted",
    "Denied",
    "Dispatched",
    "EndpointRow",
    "EventPage",
    "Exec",
    "Explanation",
    "FieldChange",
    "Finding",
    "FrameworkRow",
    "Landing",
    "LimitAbove",
    "LogBlock",
    "LogLines",
    "LogPage",
    "Mark",
    "MovePreview",
    "MoveRow",
    "NewNode",
    "NewToken",
    "NodeRow",
    "NodesNeeded",
    "NotFound",
    "OfferRow",
    "OperationRow",
    "Outage",
    "Plan",
    "PlannedDocument",
    "PlannedMove",
    "PoolRow",
    "QueueFull",
    "Rebalanced",
    "RebalancingState",
    "Reconciliation",
    "Remark",
    "RemovedTenant",
    "ReplicaAfter",
    "Restorable",
    "RoomMove",
    "RouteRow",
    "RunRow",
    "ScheduleRow",
    "SecretChange",
    "SecretRow",
    "ServiceRow",
    "SlotAdvice",
    "Task",
    "TenantRow",
    "TokenRow",
    "Top",
    "TransferRow",
    "TrimtabError",
    "Unavailable",
    "UsageHistory",
    "UsageSeries",
    "Verdict",
    "VersionRow",
    "Victim",
    "VolumeRow",
    "WorkloadAdvice",
    "WorkloadRow",
    "fetch_ca",
    "read_paths",
]

if TYPE_CHECKING:
    from ..model.api.backup import Backup, Reconciliation, Restorable
    from ..model.api.frameworks import FrameworkRow, OfferRow, Task
    from ..model.api.subscriptions import ConsumerRow, DeadLetter, DeadLetterPage
else:

    def __getattr__(name: str) -> object:
        """These modules build models, which would slow the start of every command."""
        if name in __all__:
            for module in ("backup", "frameworks", "subscriptions"):
                if found := getattr(import_module(f"..model.api.{module}", __name__), name, None):
                    return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
