"""`trimtab restart`, `rollback`, `promote` and `history`."""

from collections.abc import Callable
from typing import Annotated

import typer

from trimtab.client import Client
from trimtab.model.actors import attribution
from trimtab.model.api.listings import WorkloadRow
from trimtab.model.api.versions import VersionRow

from ..progress import TimeoutOption, WaitOption, timeout_of, wait_for
from ..terminal.output import Format, FormatOption, moment, say, say_columns, say_json, short_name
from .plan import describe_change
from .workloads import WorkloadArgument

# A longer change is shown by its field alone.
_LONGEST_CHANGE = 60

VersionOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Refuse unless the workload is at version N.")
]


def _steer(act: Callable[[Client], WorkloadRow], done: str, wait: bool, timeout: str | None) -> None:
    timeout_s, client = timeout_of(timeout, wait), Client()
    workload = act(client)
    say(f"{short_name(workload['tenant'], workload['name'])}: {done} version {workload['version']}")
    if wait:
        wait_for(client, timeout_s, {f"{workload['tenant']}/{workload['name']}": workload["version"]})


def restart(
    name: WorkloadArgument,
    version: VersionOption = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Restart a workload by replacing its replicas a few at a time."""
    _steer(lambda client: client.restart(name, version=version), "restarting as", wait, timeout)


def rollback(
    name: WorkloadArgument,
    to: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="A version from `history`.  [default: the last good one that differs]",
        ),
    ] = None,
    version: VersionOption = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Roll a workload back, by applying an earlier version's document as a new version."""
    _steer(lambda client: client.rollback(name, to, version=version), "rolling back, as", wait, timeout)


def promote(
    name: WorkloadArgument,
    version: VersionOption = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Finish rolling out a version whose canary replicas are healthy."""
    _steer(lambda client: client.promote(name, version=version), "promoted", wait, timeout)


def _story(version: VersionRow) -> str:
    changes = (
        said if len(said := describe_change(change)) <= _LONGEST_CHANGE else f"{said[0]} {change['field']}"
        for change in version["diff"] or ()
    )
    return "; ".join((version["reason"], *changes))


def history(name: WorkloadArgument, output: FormatOption = Format.TEXT) -> None:
    """List a workload's versions, and what each changed."""
    versions = Client().history(name)
    if output is Format.JSON:
        say_json(versions)
        return
    say_columns(
        versions,
        ("VERSION", lambda v: v["version"]),
        ("APPLIED", lambda v: moment(v["created_at"])),
        ("STATE", lambda v: "current" if v["current"] else "rolled-back" if v["abandoned"] else "earlier"),
        ("RUNNING", lambda v: v["running"]),
        ("ACTOR", attribution),
        ("CHANGE", _story),
    )
