"""Receives spans over OTLP/HTTP, as an OpenTelemetry collector does."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from shared.processes import LOOPBACK


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict


def lineage(span, spans):
    """The span's ancestors and itself, root first, or None while one of them is missing."""
    by_id, line = {each.id: each for each in spans}, [span]
    while line[0].parent_id:
        if line[0].parent_id not in by_id:
            return None
        line.insert(0, by_id[line[0].parent_id])
    return line


class Collector:
    """`environment` makes a process send its spans here, promptly."""

    def __enter__(self):
        spans = self.spans = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                spans.extend(list(_read(self.rfile.read(int(self.headers["Content-Length"])))))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{LOOPBACK}:{self._server.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _read(body):
    for process in ExportTraceServiceRequest.FromString(body).resource_spans:
        service = _plain(process.resource.attributes)["service.name"]
        for span in (span for scope in process.scope_spans for span in scope.spans):
            ids = (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex())
            yield Span(service, span.name, *ids, _plain(span.attributes))


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}
