"""What Prometheus is told. No label comes from a request."""

import prometheus_client as prometheus
from starlette.responses import Response

from rushlight.text import LanguageModel

_SECONDS = 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, meaning, labels, "rushlight", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(name, meaning, labels, "rushlight", registry=registry)

        def times(name: str, meaning: str, *labels: str) -> prometheus.Histogram:
            return prometheus.Histogram(name, meaning, labels, "rushlight", registry=registry, buckets=_SECONDS)

        self.requests = counter("requests", "Requests that have ended; 499 if the client left.", "route", "status")
        self.request_seconds = times("request_seconds", "From a request's headers to its end.", "route")
        self.first_token_seconds = times("first_token_seconds", "From a request to an answer's first token.", "model")
        self.tokens = counter("tokens", "Tokens that were read, and that were generated.", "model", "kind")
        self.queue = gauge("queue", "The places of the queue that are taken.")
        self._answers = gauge("answers", "A language model's answers that run, and that wait.", "model", "state")
        self._cache_bytes = gauge(
            "cache_bytes", "The cache that is used, and that is kept for reuse.", "model", "state"
        )

    def watch(self, name: str, model: LanguageModel) -> None:
        self._answers.labels(name, "running").set_function(lambda: model.cache_usage().running)
        self._answers.labels(name, "waiting").set_function(lambda: model.cache_usage().waiting)
        self._cache_bytes.labels(name, "used").set_function(lambda: model.cache_usage().used_bytes)
        self._cache_bytes.labels(name, "kept").set_function(lambda: model.cache_usage().kept_bytes)

    def response(self) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)
