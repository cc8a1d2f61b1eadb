"""`trimtab up`: a whole cluster on this machine, in the foreground."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.system.imports import import_nats_without_websockets


def up(
    folder: Annotated[
        Path | None,
        typer.Option("--dir", help="The cluster's folder. Default: TRIMTAB_DIR, or in the XDG state folder."),
    ] = None,
    nodes: Annotated[int, typer.Option(min=0, help="How many agents to start.")] = 3,
    node_resources: Annotated[str, typer.Option(help="Each node's capacity.")] = "cpu=1,memory=1GiB",
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="The API's port; 0 takes a free one. Default: the last used, or 7420."
        ),
    ] = None,
    edge_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Serve routes on this loopback port; 0 takes a free one."),
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting for every service.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Run examples and describe events.")] = False,
    no_restart: Annotated[bool, typer.Option("--no-restart", help="Do not restart services.")] = False,
) -> None:
    """Run a whole cluster on this machine. Ctrl-C stops it and its workloads until the next `up`."""
    import_nats_without_websockets()
    from trimtab.model.settings import parse_pairs

    from ..launcher.foreground import run_cluster
    from ..launcher.options import Options, checked_for_up, cluster_folder

    asked = Options(
        folder=cluster_folder(folder),
        nodes=[f"node-{number}" for number in range(1, nodes + 1)],
        node_resources=node_resources,
        port=port,
        edge_port=edge_port,
        settings=parse_pairs(overrides or (), "--set"),
        demo=demo,
        restart=not no_restart,
    )
    run_cluster(checked_for_up(asked))
