"""Traces, logs and metrics."""

from shared.telemetry.tracing import Span, span, trace_id, traceparent, tracing_is_on

__all__ = ["Span", "span", "trace_id", "traceparent", "tracing_is_on"]
