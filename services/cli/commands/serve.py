"""`trimtab serve`: one service in this process."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from trimtab.model.settings import Settings


def serve(
    name: Annotated[
        str,
        typer.Argument(help="A built-in or installed service, such as allocator, or a subscriber's FILE.py."),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting. It overrides a TRIMTAB_* variable."),
    ] = None,
) -> None:
    """Run one control-plane service or subscriber, configured by TRIMTAB_* variables."""
    from trimtab.model.settings import build_settings, from_environment, parse_pairs

    run_service(name, build_settings(from_environment(os.environ) | parse_pairs(overrides or (), "--set")))


def run_service(name: str, settings: "Settings") -> None:
    from trimtab.runtime.entry_points import load_service
    from trimtab.runtime.process import configure_logging, run_until_signalled
    from trimtab.system.imports import import_nats_without_websockets

    import_nats_without_websockets()
    if name.endswith(".py"):
        service: Any = _subscriber_in(Path(name))
        name = service.name
    else:
        service = load_service(name)
    configure_logging(name, settings)
    if isinstance(service, type):
        # Imported only here, because it brings in Redis, which an agent never loads.
        from trimtab.runtime.service import run_policy

        run_until_signalled(run_policy(name, service, settings))
    else:
        run_until_signalled(service(settings))


def _subscriber_in(path: Path) -> object:
    from trimtab.model.errors import BadInput
    from trimtab.runtime.entry_points import load_file
    from trimtab.subscriber import Subscriber

    found = {value for value in load_file(path).values() if isinstance(value, Subscriber)}
    if len(found) != 1:
        raise BadInput(
            f'{path}: it must define one Subscriber, as in `subscriber = Subscriber("name")`, '
            f"and defines {len(found)}"
        )
    return found.pop()
