"""The dashboard: its files, and routes whose cost does not grow with the number of replicas."""

from fastapi import APIRouter

from . import advice, fleet, moves, nodes, runs, timeline, workloads
from .assets import Assets

# These answers are shaped for the pages that ship with them, and are no promise to other clients.
router = APIRouter(prefix="/dashboard", include_in_schema=False)
for _module in (fleet, nodes, workloads, runs, moves, timeline, advice):
    router.include_router(_module.router)

__all__ = ["Assets", "router"]
