"""What /metrics tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1_000)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter(
            "earsmith_requests",
            "Requests and streams that have ended, by the HTTP status that describes how.",
            ["protocol", "status"],
            registry=own,
        )
        self.audio = Counter("earsmith_audio_seconds", "Audio transcribed.", registry=own)
        self.request_seconds = Histogram(
            "earsmith_request_seconds",
            "From the end of an upload to its transcript.",
            buckets=_SECONDS,
            registry=own,
        )
        self.batch_clips = Histogram(
            "earsmith_batch_clips", "Clips in a batch.", buckets=(1, 2, 4, 8, 16), registry=own
        )
        self.queued = Gauge("earsmith_queued_requests", "Waiting or in work.", registry=own)
        self.streams = Gauge("earsmith_open_streams", "Streams that are open.", registry=own)
