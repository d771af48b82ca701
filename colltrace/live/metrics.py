"""A monitor's last snapshot as Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from colltrace.analyzers.finding import Report, ReportStatus
from colltrace.analyzers.kinds import Cause
from colltrace.errors import ColltraceError
from colltrace.live.snapshot import Snapshot
from colltrace.live.wire import Endpoint


class Metrics(Collector):
    """Serves the snapshot that it was last shown, from a thread of its own."""

    def __init__(self, address: Endpoint) -> None:
        self._families: list[Metric] = []
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server, _ = start_http_server(address.port, address.host.strip("[]"), registry)
        except OSError as error:
            raise ColltraceError(f"cannot serve metrics on {address}: {error.strerror}") from None
        self.address = Endpoint(address.host, server.server_port)

    def show(self, snapshot: Snapshot) -> None:
        """Serve this snapshot from now on."""
        self._families = list(_families(snapshot.report, snapshot.evidence.trace.host_answers))

    def collect(self) -> list[Metric]:
        """The metrics, as prometheus_client asks for them."""
        return self._families


def _families(report: Report, answers: dict[str, bool]) -> Iterator[Metric]:
    """The metrics of one report. No label holds a rank, so a large job has no more of them."""
    yield GaugeMetricFamily("colltrace_look_timestamp_seconds", "The last look.", time.time())
    yield GaugeMetricFamily("colltrace_running", "Whether a rank runs.", int(report.running))
    yield GaugeMetricFamily("colltrace_ranks", "The job's size.", report.world_size)
    yield GaugeMetricFamily("colltrace_restarts", "Earlier attempts.", len(report.attempts))
    yield CounterMetricFamily("colltrace_calls", "Calls of all ranks in this run.", report.calls)
    statuses = {(one,): one == report.status for one in get_args(ReportStatus)}
    yield _gauge("colltrace_status", "The verdict.", ["status"], statuses)
    causes = {(one,): one == report.action.cause for one in get_args(Cause)}
    yield _gauge("colltrace_cause", "Where the fault lies.", ["cause"], causes)
    findings = Counter((finding.kind, finding.severity) for finding in report.findings)
    yield _gauge("colltrace_findings", "Findings.", ["kind", "severity"], findings)
    excluded = {(host,): 1 for host in report.action.exclude_hosts}
    yield _gauge("colltrace_exclude_host", "Restart without this host.", ["host"], excluded)
    answering = {(host,): answers[host] for host in answers}
    yield _gauge("colltrace_host_answers", "Whether a host answers.", ["host"], answering)


def _gauge(name: str, text: str, labels: list[str], values: Mapping[Any, int]) -> Metric:
    """A gauge with a value for each tuple of labels."""
    family = GaugeMetricFamily(name, text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, int(value))
    return family
