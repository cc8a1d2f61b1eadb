"""Every subject in one place. Names are checked before they get here, so they hold no dot or wildcard."""

from typing import Literal

OPERATIONS = "trimtab.op.>"
COMMITS = "trimtab.service.commits"
STATS = "trimtab.stats.*"
VITALS = "trimtab.service.vitals"
ROLL_CALL = "trimtab.service.roll-call"
PULSE = "trimtab.service.pulse"
STORED_PULSE = "trimtab.pulse"
PULSE_STREAM = "TRIMTAB_PULSE"
STREAM = "TRIMTAB_OPERATIONS"
DEAD_LETTERS = "trimtab.dead.>"
DEAD_LETTER_STREAM = "TRIMTAB_DEAD_LETTERS"
RELAYED = "trimtab.relay.>"

# The direction is part of the subject, so that one permission covers each side.
FromNode = Literal["heartbeat", "report", "holdings", "traffic"]
ToNode = Literal[
    "assignment", "receipt", "logs", "log-list", "log-search", "access-log", "inventory", "pressure", "exec"
]

FROM_NODES = "trimtab.node.*.up.*"
TRAFFIC = "trimtab.node.*.up.traffic"


def operation(kind: str, state: str, tenant: str | None) -> str:
    return f"trimtab.op.{kind}.{state}.{tenant.replace('/', '.') if tenant else '_'}"


def operations_within(kind: str, state: str, tenant: str | None) -> list[str]:
    """Filters for a tenant and all below it, which no single one covers; or, for None, for every event."""
    if tenant is None:
        return [f"trimtab.op.{kind}.{state}.>"]
    own = operation(kind, state, tenant)
    return [own, f"{own}.>"]


def dead_letters(owner: str, subscriber: str) -> str:
    return f"trimtab.dead.{owner}.{subscriber}"


def relay(owner: str, public_key: str) -> str:
    """What a subscriber puts before a JetStream subject. Its permissions vouch for both parts."""
    return f"trimtab.relay.{owner}.{public_key}"


def inbox(public_key: str) -> str:
    return f"trimtab.inbox.{public_key}"


def stats(node: str) -> str:
    return f"trimtab.stats.{node}"


def from_node(node: str, topic: FromNode | Literal["*"]) -> str:
    return f"trimtab.node.{node}.up.{topic}"


def to_node(node: str, topic: ToNode | Literal["*"]) -> str:
    return f"trimtab.node.{node}.down.{topic}"


def node_of(subject: str) -> str:
    """The node in a stats or node subject. NATS vouches for it; a message's body could lie."""
    return subject.split(".")[2]
