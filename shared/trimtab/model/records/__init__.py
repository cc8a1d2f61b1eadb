"""What the ledger holds. Records never change in place: a transaction puts a changed copy.

They are msgspec's structs because every service decodes all of them and keeps them in memory. Times
are Unix seconds, and `trace` is the W3C traceparent of the span that last wrote the record.
"""

from typing import TYPE_CHECKING

from .access import NodeKey, Revocation, Token
from .allocations import (
    FINISHED,
    Allocation,
    AllocationState,
    Crashes,
    Operation,
    OperationKind,
    OperationState,
    Proposal,
    RebalanceRequest,
)
from .base import OfWorkload, Record, job_id, trace_id
from .bookings import NEW_SLOTS, Booking, Kill
from .collected import Collected
from .discovery import Polled
from .hosts import AcmeAccount, Certificate, Host
from .nodes import Flag, Machine, Node, NodeState, Pool
from .provisions import Secret, Volume
from .runs import Gang, Job, Run, RunState, Trigger
from .sharing import Framework, Offer, OfFramework, Refusal, Tenant
from .transfers import Backup, Backups, SetAside, Transfer
from .workloads import Notice, Rollout, Roster, Slot, Version, Watch, Workload

if TYPE_CHECKING:
    # Only under this name does mypy check the fields.
    from dataclasses import replace
else:
    from msgspec.structs import replace
