"""What it means to be up to date: a replica has the template, the checks and the secrets that it should.

Versions that agree in all three share a digest, and a replica carries the one that it was started for. So
`Workload.is_current` is the only test that anything needs, as long as each digest comes from here.
"""

import hashlib

from ..ledger.draft import Draft
from ..ledger.view import View
from ..model.records import Allocation, Secret, Version, Workload, replace
from ..model.spec import WorkloadSpec


def stamp_of(secret: Secret) -> str:
    """Tells one setting from another, also where a restore reuses numbers. It says nothing of the value."""
    return hashlib.sha256(secret.sealed.encode()).hexdigest()[:12]


def stamps_now(view: View, spec: WorkloadSpec) -> dict[str, str]:
    found = (view.secrets.get(f"{spec.tenant}/{use.secret}") for use in spec.secret_uses.values())
    return {secret.name: stamp_of(secret) for secret in found if secret}


def stamps_of(view: View, version: Version) -> dict[str, str]:
    """The oldest values that its replicas may hold. The first release kept only when each was set."""
    if version.secrets is not None:
        return version.secrets
    since = min(v.created_at for v in kept_versions(view, version) if v.digest == version.digest)
    return {
        name: stamp if view.secrets[f"{version.tenant}/{name}"].updated_at <= since else ""
        for name, stamp in stamps_now(view, version.spec).items()
    }


def has_old_secrets(view: View, version: Version, spec: WorkloadSpec) -> bool:
    """Whether its replicas may hold an earlier value of a secret that `spec` rolls for."""
    if not (rolling := spec.rolling_secrets):
        return False
    held = stamps_of(view, version)
    return any(held.get(name) != stamp for name, stamp in stamps_now(view, spec).items() if name in rolling)


def interchangeable(one: WorkloadSpec, other: WorkloadSpec) -> bool:
    """A slot's own `env` is apart from this: see WorkloadSpec.with_own_env."""
    return one.checking == other.checking and one.template_digest() == other.template_digest()


def kept_versions(view: View, of: Workload | Version) -> list[Version]:
    """Oldest first."""
    kept = (version for version in view.versions_of[of.workload_id] if version.uid == of.uid)
    return sorted(kept, key=lambda version: version.version)


def fresh_digest(draft: Draft, spec: WorkloadSpec) -> str:
    """One that no replica has, so that all are replaced."""
    return f"{spec.template_digest()}-{draft.new_id()}"


def digest_for(draft: Draft, old: Workload | None, spec: WorkloadSpec, prefer: str = "") -> str:
    """That of the replicas which are as the document asks, so that they are left alone; or else a new one."""
    view, kept = draft.view, kept_versions(draft.view, old) if old else []
    # The first release changed checks in place, so only a digest's last version says what it stands for.
    last = {version.digest: version for version in kept}
    usable = [
        v for v in last.values() if interchangeable(v.spec, spec) and not has_old_secrets(view, v, spec)
    ]
    if old and usable:
        return max(
            usable, key=lambda v: (v.digest == prefer, v.digest == old.digest, not v.abandoned, v.version)
        ).digest
    return fresh_digest(draft, spec) if kept else spec.template_digest()


def stamps_for(draft: Draft, old: Workload | None, spec: WorkloadSpec, digest: str) -> dict[str, str]:
    """For a version with that digest. It relies on the secrets, so that one set meanwhile is not missed."""
    if not spec.secrets:
        return {}
    draft.rely_on_keys(f"{Secret.TYPE}/{spec.tenant}/{use.secret}" for use in spec.secret_uses.values())
    sharing = [v for v in kept_versions(draft.view, old) if v.digest == digest] if old else []
    return stamps_of(draft.view, sharing[-1]) if sharing else stamps_now(draft.view, spec)


def renew_earlier(draft: Draft, workload: Workload, cause: str, *, every: bool = False) -> bool:
    """While canaries wait, the other replicas take a restart or a secret on the versions that they run.

    Those versions get another digest, which makes their replicas stale. False if none needed one.
    """
    view, renewed = draft.view, dict[str, str]()
    earlier = [version for version in kept_versions(view, workload) if version.digest != workload.digest]
    for version in [v for v in earlier if every or has_old_secrets(view, v, v.spec)]:
        if version.digest not in renewed:
            spec = version.spec
            renewed[version.digest] = (
                fresh_digest(draft, spec) if every else digest_for(draft, workload, spec)
            )
        digest = renewed[version.digest]
        anew = replace(version, digest=digest, secrets=stamps_for(draft, workload, version.spec, digest))
        reason = f"the replicas of earlier versions start anew while version {workload.version} waits"
        draft.write("rollout", "running", reason, anew, cause=cause)
    return bool(renewed)


def is_stale(view: View, workload: Workload, allocation: Allocation) -> bool:
    """It is out of date even by the earlier version that it runs."""
    if workload.is_current(allocation):
        return False
    return allocation.digest != view.version_of(allocation).digest_for(allocation.slot)


def takes_checks_in_place(view: View, workload: Workload, allocation: Allocation) -> bool:
    """Where no replica passes the old checks, new ones can harm nothing, and a slow start is not lost."""
    if (workload.rollout and workload.rollout.stable) or not workload.has_template_of(allocation):
        return False
    version = view.version_of(allocation)
    return (
        version.spec.checking != workload.spec.checking
        and not any(a.sound and a.uid == workload.uid for a in view.live_of[workload.workload_id])
        and not is_stale(view, workload, allocation)
        and not has_old_secrets(view, version, workload.spec)
    )
