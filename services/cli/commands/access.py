"""`trimtab token` and `trimtab login`."""

import getpass
import re
import sys
import tempfile
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from trimtab.client import Client, fetch_ca, logins
from trimtab.client.transport import checked_url
from trimtab.model.api.tokens import TokenRow
from trimtab.model.errors import BadInput
from trimtab.model.hosts import is_loopback
from trimtab.system import tls_trust

from ..progress import seconds_of
from ..terminal.output import Format, FormatOption, age, complain, moment, say, say_json, say_table

token = typer.Typer(help="Create, list and revoke API tokens.", no_args_is_help=True)


class Role(StrEnum):
    ADMIN = "admin"
    READ_ONLY = "read-only"
    WRITE = "write"
    DISCOVERY = "discovery"
    DISPATCH = "dispatch"


def _reach(row: TokenRow) -> str:
    return "/".join(filter(None, (row["tenant"], row.get("workload"))))


def _describe(row: TokenRow) -> str:
    name, confined = row["name"] or row["id"], row["tenant"] and f"for {_reach(row)}"
    return " ".join(filter(None, (row["role"], "token", name, confined)))


@token.command()
def create(
    name: Annotated[str | None, typer.Argument(help="A name to show in lists and events.")] = None,
    role: Annotated[Role | None, typer.Option(help="Default: write with --tenant, else read-only.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="The same as --role read-only.")] = False,
    tenant: Annotated[
        str | None, typer.Option(metavar="PATH", help="Limit it to this tenant and those below it.")
    ] = None,
    workload: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --role dispatch: the workload that it may run.")
    ] = None,
    ttl: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long it lasts. Default: until revoked.")
    ] = None,
) -> None:
    """Create an API token and print it. The token cannot be shown again."""
    if read_only and role not in (None, Role.READ_ONLY):
        raise BadInput(f"--read-only contradicts --role {role}")
    if ttl is not None:
        seconds_of(ttl, "--ttl")
    chosen = role or (Role.READ_ONLY if read_only or tenant is None else Role.WRITE)
    made = Client().create_token(name, role=chosen, tenant=tenant, ttl=ttl, workload=workload)
    unasked = "" if role or read_only or tenant else "; to write, give --tenant PATH or --role admin"
    complain(f"made {_describe(made)}{unasked}")
    say(made["secret"])


def _expiry(at: float | None) -> str:
    return "never" if at is None else moment(at) if at > time.time() else "expired"


@token.command("list")
def list_tokens(output: FormatOption = Format.TEXT) -> None:
    """List all tokens, including join tokens, without their secrets."""
    tokens = Client().tokens()
    if output is Format.JSON:
        say_json(tokens)
        return
    rows = [
        (t["id"], t["name"], t["role"], _reach(t), age(t["created_at"] or 0), _expiry(t["expires_at"]))
        for t in tokens
    ]
    say_table(("ID", "NAME", "ROLE", "TENANT", "AGE", "EXPIRES"), rows)


@token.command()
def revoke(
    which: Annotated[str, typer.Argument(metavar="ID|NAME", help="Its id, its name, or the token itself.")],
) -> None:
    """Revoke a token immediately. Nodes that joined with it stay in the cluster."""
    say(f"revoked {_describe(Client().revoke_token(which))}")


def login(
    url: Annotated[str, typer.Argument(help="The API's URL, like https://trimtab.example.com:7420.")],
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate of the cluster's CA.")
    ] = None,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="SHA256", help="Fetch the CA and check it against this hash.")
    ] = None,
) -> None:
    """Log in to a cluster for later commands. The token comes from standard input or a hidden prompt."""
    url = checked_url(url)
    parts = urlsplit(url)
    if ca_file and fingerprint is not None:
        raise BadInput("give --ca-file or --fingerprint, not both")
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise BadInput(f"{url} would carry the token across the network in clear: use https")
    if parts.scheme == "http" and (ca_file or fingerprint is not None):
        raise BadInput(f"--ca-file and --fingerprint are for https, and {url} has no TLS")
    pem = (
        tls_trust.read_ca(ca_file)
        if ca_file
        else None
        if fingerprint is None
        else _fetch_ca(url, fingerprint)
    )
    secret = (getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline()).strip()
    if not secret:
        raise BadInput("no token was given on standard input; `trimtab token create` prints one")
    with tempfile.NamedTemporaryFile("w") as ca:
        ca.write(pem or "")
        ca.flush()
        own = Client(url, secret, ca_file=ca.name if pem else "").own_token()
    saved = logins.save(url, secret, pem.encode() if pem else None)
    say(f"logged in to {url} ({_describe(own)}); saved in {saved}")


def _fetch_ca(url: str, fingerprint: str) -> str:
    digits = fingerprint.strip().lower().removeprefix("sha256:").replace(":", "")
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise BadInput(
            "--fingerprint: expected sha256: and 64 hexadecimal digits, as `trimtab server` prints"
        )
    return fetch_ca(url, f"sha256:{digits}")
