"""The local cluster's folder. Every command imports this, so it uses the standard library alone."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from ..model.errors import BadInput, Unavailable

_FORMAT = 1


@dataclass(frozen=True)
class Addresses:
    """Where the cluster listened last. The next start keeps these ports if they are free."""

    url: str
    ports: dict[str, int]
    # The CA's certificate, if the api has TLS. A relative path starts at the folder.
    ca: str | None = None


def default_folder() -> Path:
    if chosen := os.environ.get("TRIMTAB_DIR"):
        return Path(chosen).expanduser()
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local" / "state") / "trimtab"


def config_folder() -> Path:
    named = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (named if named.is_absolute() else Path.home() / ".config") / "trimtab"


def read_access(folder: Path) -> tuple[str, str]:
    """The api's URL and the admin token."""
    try:
        if addresses := read_addresses(folder):
            return addresses.url, (folder / "keys" / "admin-token").read_text().strip()
    except OSError as error:
        raise Unavailable(f"cannot read {error.filename}: {error.strerror}") from None
    raise Unavailable(
        f"no cluster was started in {folder}: run `trimtab up`, set TRIMTAB_DIR to another cluster's "
        "folder, or set TRIMTAB_URL and TRIMTAB_TOKEN"
    )


def read_ca_file(folder: Path) -> Path | None:
    addresses = read_addresses(folder)
    return folder / addresses.ca if addresses and addresses.ca else None


def read_addresses(folder: Path) -> Addresses | None:
    path = folder / "cluster.json"
    try:
        stored = json.loads(path.read_text())
        if stored["format"] != _FORMAT:
            raise BadInput(f"{path} has format {stored['format']}, and this release reads format {_FORMAT}")
        return Addresses(stored["url"], stored["ports"], stored.get("ca"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{path} is damaged; remove it, and `trimtab up` writes a new one") from None


def write_addresses(folder: Path, addresses: Addresses) -> None:
    stored = {"format": _FORMAT, "url": addresses.url, "ports": addresses.ports, "ca": addresses.ca}
    write_private(folder / "cluster.json", json.dumps(stored, indent=2) + "\n")


def write_private(path: Path, text: str) -> None:
    """Replaces the file in one step with one that only its owner can read."""
    draft = path.with_name(f".{path.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
    draft.replace(path)
