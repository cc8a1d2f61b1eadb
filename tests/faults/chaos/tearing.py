"""Leaving a dead part's files as a power cut could. Each function returns the files that it damaged."""

import time

from trimtab_services.agent.state import TaskRecord

_MULTI, _EXEC = b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"
# Linux writes back what has been dirty for this long.
_WRITTEN_BACK_S = 30


def _damage(path, chance, within=None):
    """Its end, of at most `within` bytes, is missing or reads as zeros. In place: the disk may be full."""
    size = path.stat().st_size
    least = max(0, size - within) if within else 0
    kept = chance.choice([least, chance.randint(least, max(least, size - 1))])
    with path.open("r+b") as file:
        file.truncate(kept)
        if chance.random() < 0.3:
            file.truncate(size)
    return path


def tear_redis(folder, chance):
    """All that is there was synced, so it only adds: the start of one more commit, zeros, or both."""
    files = folder / "appendonlydir"
    path = files / (files / "appendonly.aof.manifest").read_text().splitlines()[-1].split()[1]
    held = path.read_bytes()
    # After a rewrite there is none to imitate.
    commit = held[held.rfind(_MULTI) :] if _MULTI in held else _MULTI + b"*2\r\n$3\r\nDEL\r\n$1\r\nx\r\n"
    commit = commit.partition(_EXEC)[0] + _EXEC
    half, zeros = commit[: chance.randrange(1, len(commit))], bytes(chance.randint(1, 4096))
    with path.open("ab") as file:
        file.write(chance.choice([half, half, zeros, half + zeros]))
    return [path]


def tear_nats(storage, chance):
    """NATS acknowledges what it has not synced, so any file that it wrote lately may have lost its end."""
    since = time.time() - _WRITTEN_BACK_S
    files = sorted(path for path in storage.rglob("*") if path.is_file())
    recent = [path for path in files if path.stat().st_mtime > since and path.stat().st_size]
    return [_damage(path, chance, within=8192) for path in _some(recent, chance)]


def tear_node(folder, chance, what):
    """`power` tears what the agent does not sync; the others what it promises to do without, as tasks run."""
    files = []
    for home in sorted((folder / "allocations").iterdir()):
        files += [home / "container.json", home / "logs-bookmark.json"]
        if not _has_finished(home / "task.json"):
            files += [home / "task.json"]
        if what == "power":
            files += [home / "run", *sorted(home.glob("logs/*"))]
    files = _some([path for path in (*files, folder / "endpoints.json") if path.is_file()], chance)
    if what == "assignment":
        files += folder.glob("assignment.json")
    return [_damage(path, chance) for path in files]


def _has_finished(record):
    """Then the record is synced."""
    try:
        return TaskRecord.model_validate_json(record.read_bytes()).finished
    except (OSError, ValueError):
        return False


def _some(files, chance):
    return chance.sample(files, chance.randint(1, len(files))) if files else []
