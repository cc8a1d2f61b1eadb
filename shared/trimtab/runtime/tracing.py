"""OpenTelemetry, configured by the standard `OTEL_*` variables. Context travels as a traceparent string."""

import os
import random
import re
import threading

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import Attributes

from .exporters import exporters

_PROPAGATOR = TraceContextTextMapPropagator()
_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-[0-9a-f]{16}-([0-9a-f]{2})")
# Short, because a span that a killed process had not yet sent leaves its children without a parent.
_EXPORT_DELAY_MS = 200
_LAST_EXPORT_S = 1.0


class Tracing:
    """Spans always get ids, which operations show; they are exported once a collector is named."""

    def __init__(self, service: str, node: str | None = None) -> None:
        found = list(exporters())
        # Another service may export, and must find the same sampling decision in the trace.
        self._ids_only = not found and not os.environ.get("OTEL_TRACES_SAMPLER")
        if self._ids_only:
            return
        named = {} if os.environ.get("OTEL_SERVICE_NAME") else {"service.name": service}
        resource = Resource.create(named | ({"trimtab.node": node} if node else {}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        delay_ms = None if os.environ.get("OTEL_BSP_SCHEDULE_DELAY") else _EXPORT_DELAY_MS
        for exporter in found:
            self._provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=delay_ms))
        self._tracer = self._provider.get_tracer("trimtab")

    def start(
        self,
        name: str,
        parent: str = "",
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Attributes = None,
        start_ns: int | None = None,
    ) -> Span:
        """A span under the `parent` traceparent, or the root of a new trace. The caller ends it."""
        if self._ids_only:
            return _unrecorded(parent)
        context = _PROPAGATOR.extract({"traceparent": parent}, Context())
        return self._tracer.start_span(name, context, kind, attributes, start_time=start_ns)

    def close(self) -> None:
        """Sends what is left, unless the collector is too slow about it."""
        if self._ids_only:
            return
        last_export = threading.Thread(target=self._provider.shutdown, daemon=True)
        last_export.start()
        last_export.join(_LAST_EXPORT_S)


def _unrecorded(parent: str) -> Span:
    """Many times cheaper than a span that the SDK records for nobody."""
    known = _TRACEPARENT.fullmatch(parent)
    trace_id = (int(known[1], 16) if known else 0) or random.getrandbits(128)
    flags = TraceFlags(int(known[2], 16) if known else TraceFlags.SAMPLED)
    return NonRecordingSpan(SpanContext(trace_id, random.getrandbits(64), False, flags))


def messaging(operation: str, subject: str) -> dict[str, str]:
    """OpenTelemetry's attributes for a `send` or a `process` on the bus."""
    return {
        "messaging.system": "nats",
        "messaging.operation.type": operation,
        "messaging.operation.name": "publish" if operation == "send" else operation,
        "messaging.destination.name": subject,
    }


def traceparent(span: Span) -> str:
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}" if ids.is_valid else ""
