"""The live source of a draft's ids and spans. A span is exported only if its transaction was sent."""

import logging
import secrets

from opentelemetry.trace import Span, SpanKind, StatusCode

from ..bus import subjects
from ..ledger.draft import FROM_STATS
from ..ledger.transaction import Note, Transaction
from ..model.records import Run
from .tracing import Tracing, messaging, traceparent

log = logging.getLogger(__name__)

_COMMIT = {"db.system.name": "redis", "db.operation.name": "EVALSHA", "db.namespace": "0"}
_TELLING = ("operation/", "run/")


class LiveSource:
    def __init__(self, tracing: Tracing, *, follows_events: bool = False) -> None:
        self._tracing, self._follows_events = tracing, follows_events
        # By transaction: each decision's traceparent, its span, and the span of the stats that led to it.
        self._spans: dict[str, list[tuple[str, Span, Span | None]]] = {}

    def new_id(self) -> str:
        return secrets.token_hex(8)

    def span(self, transaction_id: str, name: str, cause: str) -> str:
        stats = None
        if cause == FROM_STATS:
            stats = self._tracing.start(
                "process stats", "", SpanKind.CONSUMER, messaging("process", subjects.STATS)
            )
            span = self._tracing.start(name, traceparent(stats))
        elif cause and self._follows_events:
            span = self._tracing.start(name, cause, SpanKind.CONSUMER, messaging("process", subjects.COMMITS))
        else:
            span = self._tracing.start(name, cause)
        context = traceparent(span)
        self._spans.setdefault(transaction_id, []).append((context, span, stats))
        return context

    def end(
        self, transaction: Transaction, sent_ns: int, revision: int | None, error: Exception | None
    ) -> None:
        """Describes the decision on the transaction's spans, with the commit as a child of each."""
        notes = {note.traceparent: note for note in reversed(transaction.notes)}
        # An operation or a run says more about a decision than the changes that come with it.
        notes |= {
            n.traceparent: n for n in transaction.notes if any(k.startswith(_TELLING) for k in n.records)
        }
        runs = _runs_by_span(transaction)
        for context, span, stats in self._spans.pop(transaction.id, ()):
            if note := notes.get(context):
                _describe(span, note, transaction)
                if revision:
                    log.info("%s: %s", _title(note), note.reason, extra={"traceparent": context})
            if run := runs.get(context):
                span.set_attribute("trimtab.run", run)
            span.set_attributes({"trimtab.transaction": transaction.id, "trimtab.revision": revision or 0})
            if error:
                span.set_status(StatusCode.ERROR, str(error))
            self._tracing.start("EVALSHA", context, SpanKind.CLIENT, _COMMIT, start_ns=sent_ns).end()
            span.end()
            if stats:
                if note and note.source:
                    stats.set_attributes(messaging("process", subjects.stats(note.source)))
                stats.end()


def _runs_by_span(transaction: Transaction) -> dict[str, str | None]:
    """By the records, since notes may have been merged. None for a span that concerns several runs."""
    runs: dict[str, str | None] = {}
    for note in transaction.notes:
        for record in filter(None, note.records.values()):
            run = record.id if isinstance(record, Run) else getattr(record, "run", None)
            if run and runs.setdefault(record.trace, run) != run:
                runs[record.trace] = None
    return runs


def _title(note: Note) -> str:
    return " ".join(filter(None, (note.kind, note.workload or note.source or note.target, note.state)))


def _describe(span: Span, note: Note, transaction: Transaction) -> None:
    described = {
        "decision": note.kind,
        "actor": transaction.actor,
        "actor_kind": transaction.actor_kind,
        "follows": note.follows and str(note.follows),
        "state": note.state,
        "reason": note.reason,
        "tenant": note.tenant,
        "workload": note.workload,
        "slot": note.slot,
        "from": note.source,
        "to": note.target,
    }
    span.update_name(_title(note))
    span.set_attributes({f"trimtab.{name}": value for name, value in described.items() if value})
