"""The far side of a webhook, or of an export of spans."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from resilience.testing.loopback import Loopback


class Receiver(Loopback):
    def __init__(self):
        super().__init__()
        self.status, self.calls, self.refused = 200, [], []

    def handle(self, call):
        status = self.status
        (self.calls if status == 200 else self.refused).append(call)
        call.begin(status, {"Content-Length": "0"})

    @property
    def events(self):
        return [call.body["type"] for call in self.calls]


def spans_in(receiver):
    requests = (ExportTraceServiceRequest.FromString(call.content) for call in receiver.calls)
    return [
        span
        for request in requests
        for resource in request.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def attributes_of(span):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in span.attributes}
