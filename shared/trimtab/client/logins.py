"""The cluster that `trimtab login` saved, in a file that only its owner can read."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

from ..local.folder import config_folder
from ..model.errors import BadInput, TrimtabError

_FORMAT = 1


def login_file() -> Path:
    return config_folder() / "login.json"


def load() -> tuple[str, str, Path | None] | None:
    """The URL, the token and the CA's file, or None if nobody has logged in."""
    path = login_file()
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != _FORMAT:
            raise BadInput(f"{path} has format {saved['format']!r}; this release reads {_FORMAT}")
        return str(saved["url"]), str(saved["token"]), path.parent / saved["ca"] if saved["ca"] else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{path} is damaged: remove it, or run `trimtab login` again") from None


def save(url: str, token: str, ca_pem: bytes | None) -> Path:
    """Replaces the earlier login, whole or not at all."""
    path = login_file()
    # Named by its content, so that an earlier login never points at this one's CA.
    ca = f"ca-{hashlib.sha256(ca_pem).hexdigest()[:16]}.pem" if ca_pem else None
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if ca and ca_pem:
            _write_private(path.parent / ca, ca_pem)
        _write_private(path, json.dumps({"format": _FORMAT, "url": url, "token": token, "ca": ca}).encode())
    except OSError as error:
        raise TrimtabError(f"cannot save the login in {path}: {error.strerror}") from None
    return path


def _write_private(path: Path, content: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
