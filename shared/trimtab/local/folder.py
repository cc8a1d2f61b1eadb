"""The local cluster's folder. Every command imports this, so it uses the standard library alone."""

import contextlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..model.errors import BadInput, Unavailable

_FORMAT = 1
_COPY = ".cluster.json.copy"


@dataclass(frozen=True)
class Addresses:
    """Where the cluster listened last. The next start keeps these ports if they are free."""

    url: str
    ports: dict[str, int]
    # The CA's certificate, if the api has TLS. A relative path starts at the folder.
    ca: str | None = None


class DamagedAddresses(BadInput):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged: the next start of `trimtab up` or `server` writes a new one")
        self.path = path


def default_folder() -> Path:
    if chosen := os.environ.get("TRIMTAB_DIR"):
        return Path(chosen).expanduser()
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local" / "state") / "trimtab"


def config_folder() -> Path:
    named = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (named if named.is_absolute() else Path.home() / ".config") / "trimtab"


def is_secret(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()


def read_access(folder: Path) -> tuple[str, str]:
    """The api's URL and the admin token."""
    try:
        if addresses := read_addresses(folder):
            token = (path := folder / "keys" / "admin-token").read_text(errors="replace").strip()
            if not is_secret(token):
                raise BadInput(f"{path} is damaged: the next start of `trimtab up` or `server` makes it anew")
            return addresses.url, token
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
    """A damaged file is read from its copy, since a server's nodes know it by these ports alone."""
    try:
        return _read_addresses(folder / "cluster.json")
    except DamagedAddresses:
        with contextlib.suppress(BadInput):
            if copied := _read_addresses(folder / _COPY):
                return copied
        raise


def _read_addresses(path: Path) -> Addresses | None:
    try:
        match json.loads(path.read_bytes()):
            case {"format": int(found)} if found != _FORMAT:
                raise BadInput(f"{path} has format {found}, and this release reads format {_FORMAT}")
            case {"format": int(), "url": str(url), "ports": dict(ports), **rest}:
                are_ports = all(isinstance(port, int) and 0 < port < 2**16 for port in ports.values())
                if are_ports and isinstance(ca := rest.get("ca"), str | None):
                    return Addresses(url, ports, ca)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Unavailable(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        pass
    raise DamagedAddresses(path)


def write_addresses(folder: Path, addresses: Addresses) -> None:
    stored = {"format": _FORMAT, "url": addresses.url, "ports": addresses.ports, "ca": addresses.ca}
    for name in (_COPY, "cluster.json"):
        write_private(folder / name, json.dumps(stored, indent=2) + "\n")


def write_private(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """Replaces the file in one step with one that only its owner can read.

    If it is `durable`, a power cut leaves the old one or the new one, and after the call the new one.
    """
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    if durable:
        sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Makes the names in it outlast a power cut, as far as its filesystem and its owner allow."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
