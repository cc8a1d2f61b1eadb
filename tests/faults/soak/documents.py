"""What the simulated user applies. A release's number decides which optional parts its document has."""

from functools import cache

from tests.faults.soak.image_volumes import IMAGE_WITH_VOLUME
from trimtab.model.spec.pool import PoolSpec
from trimtab.model.spec.workload import WorkloadSpec

SECRET = "key"
_WITH_SECRET = {"secrets": {"KEY": SECRET}}

WORKLOADS = {
    "web": {"resources": {"cpu": 0.5}, "ports": ["http"], "disruption": {"max_parallel": 2}, **_WITH_SECRET},
    "edge": {"ports": {"http": {"host": 80}}, "placement": {"max_per_node": 1}, "priority": 70},
    "db": {"resources": {"cpu": 1}, "priority": 80, "disruption": {"move": "stop-first", "on_lost": "wait"}},
    "cams": {"slots": True, "disruption": {"move": "stop-first", "max_parallel": 2, "max_unavailable": 2}},
    "tried": {"update": {"canary": 1}, "placement": {"spread": "zone"}, **_WITH_SECRET},
    "infer": {"tenant": "lab/vision", "resources": {"cpu": 0.5, "gpu": 0.5}},
    "train": {"tenant": "lab", "type": "batch", "retries": 9, "resources": {"cpu": 1, "gpu": 1}},
    # Most of its images have a VOLUME. It outranks the rest, as only one node will do for a slot.
    "store": {"image": True, "priority": 95, "disruption": {"max_parallel": 2}},
    # The same with a volume in most of its documents.
    "files": {"volumes": {"data": {"at": "data"}}, "priority": 95, **_WITH_SECRET},
    "app": {"tenant": "lab", "resources": {"cpu": 1}, "after": ["migrate"], **_WITH_SECRET},
    "migrate": {"tenant": "lab", "type": "batch", "retries": 1, **_WITH_SECRET},
    "auto": {"resources": {"cpu": 0.5}, "autoscale": {"max": 3, "cpu": 0.7, "down_after": "2s"}},
    "logs": {"type": "system", "priority": 90, **_WITH_SECRET},
    "burst": {"resources": {"cpu": 1}, "placement": {"pool": "spare"}},
    # It asks for more than there is, so that others must preempt it.
    "filler": {"resources": {"cpu": 1.75}, "priority": 10, "placement": {"require": {"fixed": "yes"}}},
}

_BATCH = {"type": "batch", "retries": 1}
_FEW_RUNS = {"max_queued": 3, "keep": 2, "keep_for": "6s"}
_ON_DEMAND = {**_BATCH, "parameters": {"INPUT": {"default": "none"}}, "runs": _FEW_RUNS}
_TOGETHER = {"update": {"together": "shop"}}
GROUP = "shop", "worker", "mailer"

# Only every other seed has these.
JOBS = {
    "shop": {"release": True, "resources": {"cpu": 0.5}, "ports": ["http"], **_TOGETHER, **_WITH_SECRET},
    "worker": {"resources": {"cpu": 1}, **_TOGETHER},
    "mailer": {**_ON_DEMAND, **_TOGETHER},
    # Its step has the image's VOLUME only as scratch space.
    "wiki": {"tenant": "lab", "release": True, "image": True, "priority": 95, "resources": {"cpu": 0.5}},
    "report": {"tenant": "lab", "schedule": True, "resources": {"cpu": 0.5}, **_BATCH, **_WITH_SECRET},
    "dump": {"schedule": True, "volumes": {"data": {"at": "data"}}, "priority": 95, **_BATCH},
    "convert": {"tenant": "lab", "timeout": "2500ms", "resources": {"cpu": 0.5}, **_ON_DEMAND},
    # It runs when it is applied, and its runs have the same data.
    "index": {"volumes": {"data": {"at": "data"}}, "priority": 95, "runs": _FEW_RUNS, **_BATCH},
    "ring": {"gang": True, "ports": ["peer"], "priority": 60, "resources": {"cpu": 1.5}, **_WITH_SECRET},
    "mpi": {"tenant": "lab", "gang": True, "resources": {"cpu": 0.75, "gpu": 1}, "runs": _FEW_RUNS, **_BATCH},
    "sweep": {"gang": True, "priority": 40, "resources": {"cpu": 1.5}, **_ON_DEMAND},
}

_KEEPS = {"priority": 95, "resources": {"cpu": 0.5}, "backup": True}

# Only the seeds about data have these.
DATA = {
    "vault": {**_KEEPS, "volumes": {"data": {"at": "data"}}, "disruption": {"max_parallel": 2}},
    "album": {**_KEEPS, "image": True},
    "books": {**_KEEPS, "volumes": {"data": {"at": "data"}}, "tenant": "lab", "ports": {"sql": {"host": 80}}},
}

_FIXED = {"placement": {"require": {"fixed": "yes"}}}
_SIZED = {"resources": {"cpu": 0.5, "memory": "1GiB"}, "rightsize": True}

# Only the seeds about room have these. A fixed node has 8 GiB, and three of them have two cards each.
TIGHT = {
    # One on each node leaves no room for a `giant`, or for a member of `pair`.
    "tiles": {**_FIXED, "resources": {"memory": "2400MiB"}, "ports": ["http"], **_WITH_SECRET},
    "giant": {**_FIXED, "resources": {"memory": "6GiB"}, "tenant": "lab/vision"},
    "pair": {**_FIXED, "resources": {"memory": "5900MiB"}, "gang": True},
    "crumbs": {**_FIXED, "resources": {"memory": "2200MiB"}},
    "shards": {"resources": {"gpu": 0.3}, "disruption": {"max_parallel": 2}},
    "cards": {"resources": {"gpu": 2}},
    "door": {**_FIXED, "ports": {"http": {"host": 80}}},
    "gate": {"ports": {"http": {"host": 80}}, "placement": {"require": {"zone": "b"}}},
    "swell": {"tenant": "lab", "resources": {"cpu": 0.5, "memory": "1GiB"}, "rightsize": True},
    # Each takes a node of the pool, until it books what it uses.
    "roomy": {
        "resources": {"cpu": 2, "memory": "2500MiB"},
        "placement": {"pool": "spare"},
        "rightsize": True,
    },
    "elastic": {**WORKLOADS["auto"], "resources": {"cpu": 0.5, "memory": "2GiB"}, "rightsize": True},
    "flock": {**_SIZED, **_FIXED, "gang": True},
    "chore": {**_SIZED, **_BATCH, "retries": 9, "tenant": "lab"},
    "hoard": {**_SIZED, "volumes": {"data": {"at": "data"}}, "priority": 95},
    "probe": {**_SIZED, "resources": {"cpu": 0.1, "memory": "100MiB"}, "type": "system", "priority": 90},
    "tester": {**_SIZED, "update": {"canary": 1}, "disruption": {"move": "stop-first"}},
}

_HTTP = {"ports": ["http"], "resources": {"cpu": 0.25}}
_PRIVATE = {"ports": {"http": {"private": True}}}

# Only the seeds with traffic have these.
WEB = {
    "site": {**_HTTP, "disruption": {"max_parallel": 2}, **_WITH_SECRET},
    "rival": {**_HTTP, "tenant": "lab"},
    "gallery": {**_HTTP, "tenant": "lab/vision"},
    "cache": {**_HTTP, **_PRIVATE},
    "caller": {"resources": {"cpu": 0.25}, "connect": ["cache", "napper", "site"]},
    "napper": {**_HTTP, "autoscale": {"min": 0, "max": 2, "requests": 2, "down_after": "2s"}},
}
# Such a release has a host of its own, and no surprises.
PLAIN_EVERY = 60
# Tenants compete for these.
_ROUTES = (
    [{"host": "shop.test"}],
    [{"host": "*.apps.test"}],
    [{"host": "shop.test", "path": "/api"}, {"host": "a.apps.test"}],
    [{"path": "/static"}],
    [{"host": "*.test", "path": "/api"}],
    [{"host": "a.apps.test", "path": "/api"}, {}],
    [],
)
GRANTS = [], ["shop.test"], ["*.apps.test"], ["*.test"], ["a.apps.test", "deep.b.apps.test"]
HOSTS_ASKED_FOR = "shop.test", "other.test", "a.apps.test", "b.apps.test", "deep.b.apps.test", "x.y.test"


@cache
def pool(memory="4GiB"):
    node = {"resources": {"cpu": 3, "memory": memory}}
    fields = {"name": "spare", "max": 3, "idle": "4s", "join_within": "20s", "node": node}
    return PoolSpec.model_validate(fields)


@cache
def document(name, size, release, broken=False, grace="1s", check=""):
    fields = {
        "name": name,
        "command": [f"release-{release}"],
        **(WORKLOADS | JOBS | WEB | DATA | TIGHT)[name],
    }
    fields["disruption"] = {"grace": grace, **fields.get("disruption", {})}
    fields["update"] = {"deadline": "12s", "min_healthy": "500ms", **fields.get("update", {})}
    if release % 3 == 2:
        fields["limits"] = {"processes": 100}
    if release % 7 == 6:
        fields.pop("secrets", None)
    if name in DATA:
        _vary_data(fields, release)
        size = min(size, 1 if name == "books" else 2)
    elif release % 8 == 4:
        fields.pop("volumes", None)
    if name == "app":
        fields["update"]["canary"] = int(release % 3 == 1)
        fields["resources"] = {"cpu": 0.5 if release % 4 == 3 else 1}
    if "image" in fields:
        fields["image"] = (
            "plain" if release % 4 == 3 and name not in DATA else f"{IMAGE_WITH_VOLUME}:{release}"
        )
        fields["update"]["canary"] = int(release % 5 == 4)
    if name in JOBS:
        _vary_job(fields, release)
        size = size and (min(size + 1, 3) if "gang" in fields else min(size, 2))
    if name in TIGHT:
        _vary_tight(fields, release)
        size = size and {"tiles": size + 2, "shards": size + 2, "pair": 2, "giant": 1, "cards": 1}.get(
            name, size
        )
    if name in WEB:
        _vary_web(fields, release)
        fields["connect"] = {each: each for each in fields.get("connect", ())}
    if (check or name in ("db", "edge", "ring")) and fields.get("type") != "batch":
        fields["health"] = {"command": check or "ping", "start_within": "1s"}
    if name in ("web", "tried", "app", "auto", "files", "shop", "rival") and release % 5 != 3:
        fields["ready"] = {"command": "ask the database", "start_within": "1s"}
    if "slots" in fields:
        own = {"env": {"CHECK": check}} if check else {}
        fields["slots"] = {f"cam-{number}": own if number == 0 else {} for number in range(size)}
        fields.pop("health", None)
    elif fields.get("type") != "system" and "autoscale" not in fields:
        fields["replicas"] = size + 6 * (name == "filler")
    return WorkloadSpec.model_validate(fields | ({"env": {"BROKEN": "yes"}} if broken else {}))


def _vary_web(fields, release):
    name, is_plain = fields["name"], release % PLAIN_EVERY == 0
    if name not in ("cache", "caller"):
        own = [{"host": f"{name}-{release}.example"}]
        fields["routes"] = own if is_plain else _ROUTES[(release + len(name)) % len(_ROUTES)]
    if is_plain:
        return
    if fields.get("routes") and release % 4 == 3:
        fields["env"] = {"ANSWERS": "500"}
    if release % 5 == 1 and "ports" in fields:
        fields["ports"] = ["http"] if name == "cache" else _PRIVATE["ports"]
    if release % 5 == 2 and fields.get("routes"):
        # Its routes go to another port than its outgoing replicas'.
        fields |= {"ports": ["http", "v2"], "routes": [each | {"port": "v2"} for each in fields["routes"]]}
    if name == "site":
        fields["update"]["canary"] = int(release % 6 == 5)
        fields["connect"] = ["cache", "napper"][: release % 3]
    if name == "caller" and release % 3 == 1:
        fields["connect"] = ["site"]
    if name == "cache" and release % 2:
        fields["disruption"] |= {"move": "stop-first", "on_lost": "replace"}
    if name == "napper" and release % 3 == 1:
        fields["placement"] = {"pool": "spare"}


def _vary_tight(fields, release):
    name = fields["name"]
    if name == "giant" and release % 4 == 1:
        # It could preempt instead.
        fields["priority"] = 70
    if name == "tiles" and release % 5 == 4:
        fields["disruption"] |= {"move": "stop-first"}
    if name == "swell":
        if release % 2:
            fields["rightsize"] = {"cpu": {"min": 0.3, "max": 1}, "memory": {"min": "512MiB", "max": "3GiB"}}
        if release % 3 == 1:
            fields["limits"] = {"memory": "2GiB"}
        if release % 5 == 3:
            fields["resources"] = {"cpu": 0.5, "memory": "1500MiB"}
    if release % 7 == 5:
        fields.pop("rightsize", None)


def _vary_data(fields, release):
    schedule = {"every": "5s"} if release % 3 != 1 else {}
    fields["backup"] = {
        "repository": f"/backups/{fields.get('tenant', 'default')}",
        "password": SECRET,
        **schedule,
    }
    if release % 4 == 2:
        fields["disruption"]["carry"] = "always"
    if release % 9 == 5:
        del fields["backup"]


def answers_500(spec):
    return "ANSWERS" in spec.env


def _vary_job(fields, release):
    name = fields["name"]
    if fields.pop("release", release % 4 == 1 and name in ("worker", "ring")) and release % 6 != 2:
        fields["release"] = {"command": [f"{name}-step-{release}"], "timeout": "2500ms"}
    if name in GROUP and release % 9 == 7:
        del fields["update"]["together"]
    if name == "shop":
        fields["update"]["canary"] = int(release % 4 == 3)
    if "schedule" in fields:
        overlaps = ("skip", "queue", "replace", "allow")[: 3 if name == "dump" else 4]
        timing = {"cron": "* * * * * */5"} if release % 5 == 3 else {"every": "4s"}
        catch_up = "3s" if release % 3 == 1 else "15s"
        fields["schedule"] = {**timing, "overlap": overlaps[release % len(overlaps)], "catch_up": catch_up}
        fields["runs"] = _FEW_RUNS
    if name in ("convert", "sweep"):
        fields["runs"] = {**_FEW_RUNS, "max_parallel": 1 if release % 4 == 1 else 2}
    if name == "convert" and release % 5 == 4:
        fields["parameters"] = {"INPUT": {"required": True}, "PRESET": {"required": True}}
    if name in ("convert", "ring") and release % 5 == 2:
        fields["placement"] = {"pool": "spare"}
    elif name in ("ring", "sweep") and release % 5 != 1:
        # No pool can grow for it, so it must preempt or wait.
        fields["placement"] = {"require": {"fixed": "yes"}}
    if name == "ring" and release % 5 == 3:
        fields |= {"volumes": {"data": {"at": "data"}}, "priority": 95}


def release_of(spec):
    return int(spec.command[0].removeprefix("release-"))
