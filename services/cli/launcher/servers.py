"""The cluster's own Redis and NATS. Secrets go into files, since anyone can read a command line."""

import json
import os
import shutil
from pathlib import Path

from trimtab.model.errors import BadInput, TrimtabError
from trimtab.model.hosts import check_host, host_and_port, is_loopback
from trimtab.queries.diagnosis import OLDEST_SERVERS
from trimtab.runtime.keys import ClusterKeys
from trimtab.runtime.tls import CertificateFiles
from trimtab.system.files import write_private

from .ports import LOOPBACK

START_REDIS = Path(__file__).with_name("start-redis.sh")
# Debian puts nats-server in /usr/sbin, off a normal user's PATH.
_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/sbin")
_OLDEST = OLDEST_SERVERS | {"haproxy": "2.6"}


def find_program(name: str) -> str:
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS])):
        return os.path.abspath(found)
    raise TrimtabError(
        f"{name} is not installed: put version {_OLDEST[name]} or later on PATH "
        f"(on Debian or Ubuntu: sudo apt-get install {name})"
    )


def redis_listening(bind: str, port: int, tls: CertificateFiles | None) -> list[str]:
    lines = [f"bind {_checked_bind('Redis', bind, tls)}"]
    if tls:
        lines += ["port 0", f"tls-port {port}", "tls-auth-clients no"]
        lines += [f"tls-cert-file {quoted(tls.cert)}", f"tls-key-file {quoted(tls.key)}"]
    else:
        lines += [f"port {port}"]
    return lines


def redis_conf(
    keys: ClusterKeys, bind: str, port: int, data: Path, tls: CertificateFiles | None = None
) -> str:
    """The text of redis.conf. Paths are as the server sees them, and `data` must exist."""
    lines = [
        *redis_listening(bind, port, tls),
        f"dir {quoted(data)}",
        f"requirepass {keys.redis_password}",
        # A commit is acknowledged only once it is on disk, and no key is ever dropped for room.
        "appendonly yes",
        "appendfsync always",
        "maxmemory-policy noeviction",
        'save ""',
        # start-redis.sh drops a last write that a crash cut short. Redis would keep half of it.
        "aof-load-truncated no",
        # By default the file would keep up to 64 MB of what has been collected.
        "auto-aof-rewrite-min-size 4mb",
        # Its housekeeping, by default ten times a second, is most of what an idle Redis does.
        "hz 3",
    ]
    return "\n".join(lines) + "\n"


def nats_conf(
    keys: ClusterKeys, bind: str, port: int, data: Path, tls: CertificateFiles | None = None
) -> str:
    """The text of nats.conf. Paths are as the server sees them."""
    lines = [
        f'listen: "{host_and_port(_checked_bind("NATS", bind, tls), port)}"',
        # More than the streams ever take. Left to itself, NATS goes by the space that is free at its
        # start, and does not load a stream whose size is over that.
        f"jetstream {{ store_dir: {quoted(data)}, max_file_store: 8GB }}",
        f'operator: "{keys.operator_jwt}"',
        # Unlike the memory resolver, this one takes a changed account JWT while it runs.
        f"resolver {{ type: full, dir: {quoted(data / 'accounts')} }}",
        "resolver_preload {",
        *(f'  {account}: "{jwt}"' for account, jwt in keys.account_jwts.items()),
        "}",
    ]
    if tls:
        # The timeout leaves room for a whole fleet that reconnects at once.
        lines += [f"tls {{ cert_file: {quoted(tls.cert)}, key_file: {quoted(tls.key)}, timeout: 5 }}"]
    return "\n".join(lines) + "\n"


def configure_redis(folder: Path, port: int, keys: ClusterKeys) -> list[str]:
    """Writes the configuration, and returns the command to run in `folder`."""
    folder.mkdir(mode=0o700, exist_ok=True)
    write_private(folder / "redis.conf", redis_conf(keys, LOOPBACK, port, Path()))
    return redis_command("./redis.conf")


def redis_command(*arguments: str) -> list[str]:
    """To be run in Redis's `dir`. It repairs a torn file, and then becomes the server."""
    return ["/bin/sh", str(START_REDIS), find_program("redis-server"), *arguments]


def configure_nats(
    folder: Path, port: int, keys: ClusterKeys, bind: str = LOOPBACK, tls: CertificateFiles | None = None
) -> list[str]:
    """Writes the configuration, and returns the command to run in `folder`."""
    folder.mkdir(mode=0o700, exist_ok=True)
    write_private(folder / "nats.conf", nats_conf(keys, bind, port, Path(), tls))
    return [find_program("nats-server"), "--config", "nats.conf"]


def _checked_bind(server: str, bind: str, tls: CertificateFiles | None) -> str:
    if not (tls or is_loopback(bind)):
        raise BadInput(f"{server} may listen on {bind} only with TLS: give it a certificate")
    return check_host(bind)


def quoted(path: Path) -> str:
    """Both servers read JSON's escapes for quotes and backslashes."""
    if not str(path).isprintable():
        raise BadInput(f"the path {str(path)!r} holds a control character")
    return json.dumps(str(path), ensure_ascii=False)
