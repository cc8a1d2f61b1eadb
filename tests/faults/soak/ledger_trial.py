"""The ledger goes back to an earlier state, while data is on its way. No write may be lost for that."""

from tests.faults.soak.timeline import EPOCH
from trimtab.changes import acceptance
from trimtab.changes.restoration import restored_ledger
from trimtab.ledger.copies import copy_of
from trimtab.ledger.in_memory import MemoryLedger
from trimtab.model.api.backup import Restorable

_BETWEEN_STEPS_S = 3.0
_ENDS_WITHIN_S = 8


def play(cluster, client):
    chance, timeline = cluster.chance, cluster.timeline

    def work():
        for _ in range(chance.randint(1, 3)):
            chance.choice((client.move_data, client.move_data, client.restore))()
        timeline.run_for(_BETWEEN_STEPS_S * chance.random())

    work()
    earlier = cluster.ledger.copy()
    # This one may not hear of a flip that the other node does.
    cluster.bus.deaf.add(chance.choice(sorted(cluster.agents)))
    if chance.random() < 0.8:
        work()
    is_restored = chance.random() < 0.5
    what = f"the ledger is {'restored' if is_restored else 'rewound and accepted'}"
    cluster.say("TRIAL", f"{what}, at revision {earlier.position.revision}")
    cluster.tally[f"trial: {what}"] += 1
    if is_restored:
        backup = Restorable.model_construct(ledger=copy_of(earlier), taken_at=EPOCH)
        earlier = restored_ledger(backup, "restored", EPOCH + timeline.now, cluster.rules.view)
    cluster.rules.data.forgotten.append(dict(cluster.rules.view.volumes))
    _go_back_to(cluster, earlier)
    timeline.run_for(0.01)
    cluster.bus.deaf.clear()
    for _ in range(_ENDS_WITHIN_S):
        timeline.run_for(1)
        if "ledger-in-doubt" in cluster.rules.view.flags:
            fleet = {name: agent.holdings() for name, agent in cluster.agents.items()}
            cluster.ask(lambda draft, fleet=fleet: acceptance.accept(draft, fleet))
    cluster.rules.data.forgotten.clear()
    client.bring_back_what_is_missing()
    for agent in cluster.agents.values():
        # A real agent's own collector removes the finished tasks that the ledger has forgotten.
        known = {a.id for a in cluster.rules.view.allocations.values() if a.node == agent.name}
        for id in [id for id, held in agent.tasks.items() if held.has_ended and id not in known]:
            del agent.tasks[id]


def _go_back_to(cluster, snapshot):
    ledger = MemoryLedger(log_length=cluster.settings.ledger.log_length, clock=cluster.ledger._clock)
    ledger.position, ledger.counters = snapshot.position, dict(snapshot.counters)
    ledger._records = {record.key: record for record in snapshot.records}
    ledger._versions = dict(snapshot.versions)
    cluster.ledger, view = ledger, cluster.rules.view
    for key in sorted({record.key for record in view.records()} | ledger._records.keys()):
        view.put(key, ledger._records.get(key), ledger._versions.get(key, ""))
    view.position = snapshot.position
    for copy in cluster.copies:
        copy.kill()
        copy.start()
