"""Runs a command as an ordinary user, even where the tests are root and their files are in root's folders."""

import os
import pwd
import sys
from pathlib import Path

from trimtab_services.agent.isolation import kernel
from trimtab_services.agent.isolation.user import User

CHECKOUT = Path(__file__).parents[2]


def as_ordinary_user(root):
    """Words to put before a command. `root`, with all that is in it, becomes that user's."""
    if os.geteuid():
        return []
    user = pwd.getpwnam("daemon")
    for path in (root, *root.rglob("*")):
        os.chown(path, user.pw_uid, user.pw_gid)
    return [sys.executable, "-P", __file__, str(root)]


def _main(root, *command):
    entry = pwd.getpwnam("daemon")
    user = User(entry.pw_name, entry.pw_uid, entry.pw_gid, "")
    needed = [Path(path).resolve() for path in (root, CHECKOUT, sys.prefix, sys.base_prefix)]
    closed = {str(above) for path in needed if (above := user.closed_above(path))}
    kernel.own_mounts()
    kernel.cover(list(closed), list(map(str, needed)))
    os.chdir(root)
    os.setgroups([])
    os.setgid(user.gid)
    os.setuid(user.uid)
    os.execve(command[0], command, os.environ | {"HOME": root})


if __name__ == "__main__":
    _main(*sys.argv[1:])
