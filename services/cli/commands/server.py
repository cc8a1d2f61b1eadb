"""`trimtab server`: the control plane for other machines, in the foreground."""

from pathlib import Path
from typing import Annotated

from typer import Option

from trimtab.system.imports import import_nats_without_websockets


def server(
    advertise: Annotated[
        list[str], Option(metavar="HOST", help="A name or address by which other machines reach this one.")
    ],
    folder: Annotated[
        Path | None,
        Option("--dir", help="The cluster's folder. Default: TRIMTAB_DIR, or in the XDG state folder."),
    ] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="The API's port. Default: the last used, or 7420.")
    ] = None,
    bus_port: Annotated[
        int | None, Option(min=0, max=65535, help="The port of NATS. Default: the last used, or 7422.")
    ] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST", help="The address to listen on. Default: all of them.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(help="Your own certificate chain (PEM).")] = None,
    tls_key: Annotated[Path | None, Option(help="Its key (PEM, unencrypted).")] = None,
    tls_ca: Annotated[Path | None, Option(help="The certificate of the CA that signed it (PEM).")] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting for every service.")
    ] = None,
) -> None:
    """Run a control plane that other machines can join, with TLS. Stopping it leaves workloads running."""
    import_nats_without_websockets()
    from trimtab.model.settings import parse_pairs

    from ..launcher.foreground import run_cluster
    from ..launcher.options import Options, checked_for_server, cluster_folder

    tls = {"tls.cert": tls_cert, "tls.key": tls_key, "tls.ca": tls_ca}
    settings = parse_pairs(overrides or (), "--set") | {name: str(path) for name, path in tls.items() if path}
    asked = Options(folder=cluster_folder(folder), port=port, bus_port=bus_port, settings=settings)
    run_cluster(checked_for_server(asked, advertise, listen))
