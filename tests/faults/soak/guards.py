"""Guards that can be broken on purpose, to show that the simulator notices."""

from dataclasses import replace
from unittest.mock import patch

from trimtab.ledger.in_memory import MemoryLedger
from trimtab.placement.fleet import Fleet
from trimtab.policy import lifecycle, silence

from . import agent, image_volumes


def _ledger_ignores(alter):
    apply = MemoryLedger.apply
    return patch.object(MemoryLedger, "apply", lambda ledger, *commit: apply(ledger, *alter(*commit)))


def _never_wait():
    recover = lifecycle.recover
    return patch.object(lifecycle, "recover", lambda *facts, may_return: recover(*facts, may_return=False))


def _trust_every_node():
    update = Fleet.update

    def forgetful(fleet, old, new):
        update(fleet, old, new)
        fleet.admins_only[:] = False

    return patch.object(Fleet, "update", forgetful)


# Each returns a context in which that guard is gone.
GUARDS = {
    "fencing": lambda: _ledger_ignores(lambda transaction, lease: (transaction, None)),
    "versions": lambda: _ledger_ignores(lambda transaction, lease: (replace(transaction, reads={}), lease)),
    "bounds": lambda: _ledger_ignores(lambda transaction, lease: (replace(transaction, bounds={}), lease)),
    "waits-for": _never_wait,
    "emergency": lambda: patch.object(silence, "_EMERGENCY_NODES", 10**6),
    "trust": _trust_every_node,
    "assignment-order": lambda: patch.object(agent, "refusal", lambda *positions: None),
    "volume-first": lambda: patch.object(image_volumes, "is_recorded", lambda task: True),
}
