"""Following hosts that share no disk, each a server on loopback with a folder of its own."""

import json

import pytest
from pyarrow import flight

import colltrace
from colltrace.analyzers.options import Options
from colltrace.dashboard.traces import RunKey, TraceCache
from colltrace.errors import ColltraceError
from colltrace.live import following, rereading, tail
from colltrace.live.copying import write_rows
from colltrace.live.hosts import Hosts, HostsFeed, WrongTokenError, gather
from colltrace.live.monitor import Monitor
from colltrace.live.server import HostServer
from colltrace.live.wire import Endpoint, to_batches
from support import programs as p
from support.growing import GrowingTrace
from support.launch import wait_until

TOKEN = "0123456789abcdef"
HOSTS = ["n0", "n1", "n2"]
LOOP = [p.all_reduce(10)] * 40


class Cluster:
    """Three ranks, each on a host of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.servers = [self.serve(number, 0) for number in range(len(HOSTS))]
        self.hosts = Hosts(tuple(Endpoint("127.0.0.1", one.port) for one in self.servers), TOKEN)

    def serve(self, number, port):
        address = Endpoint("127.0.0.1", port)
        return HostServer(self.folder / HOSTS[number], address, TOKEN, is_launching=False)

    def play(self, programs, **how):
        return GrowingTrace(self.folder, p.play(programs, ending=20), hosts=HOSTS, **how)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_SILENT_AFTER_S", 0.01)
    list(to_batches([({}, b"")]))  # Arrow's first batch imports pandas, which may outlast a look
    cluster = Cluster(tmp_path / "disks")
    yield cluster
    for server in cluster.servers:
        server.stop()


def report_with(monitor, condition):
    def look():
        report = monitor.snapshot().report
        return condition(report) and report

    return wait_until(look, timeout=30, explain=lambda: str(monitor.snapshot().report))


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_a_monitor_that_starts_late_or_again_gives_the_verdict_of_analyze(cluster):
    cluster.play([[*LOOP, p.barrier(20)], *[[*LOOP, p.all_reduce(21)]] * 2]).grow(60 * p.SECOND)
    whole = colltrace.analyze(cluster.folder)
    for _ in range(2):
        report = report_with(Monitor(cluster.hosts, Options()), lambda one: one.calls == 123)
        assert report.to_dict() == whole.to_dict()
    assert p.only_alarm(whole).culprits == (0,)


def test_the_dashboard_reads_the_hosts(cluster):
    cluster.play([[*LOOP, p.barrier(20)], *[[*LOOP, p.all_reduce(21)]] * 2]).grow(60 * p.SECOND)
    _, followed = TraceCache(cluster.hosts, Options()).open(RunKey())
    wait_until(lambda: followed.refresh() or followed.analysis().report.calls == 123)
    assert p.only_alarm(followed.analysis().report).culprits == (0,)


def test_hosts_are_asked_for_whole_logs_once_the_job_hangs(cluster, monkeypatch):
    monkeypatch.setattr(following, "MAX_WINDOW", 4)
    monkeypatch.setattr(tail, "MIN_GROWTH_BYTES", 0)
    steps = [[p.STEP, p.all_reduce(10), p.all_reduce(10)] * 30 + [p.barrier(20)] for _ in HOSTS]
    del steps[1][31]
    trace, monitor = cluster.play(steps), Monitor(cluster.hosts, Options())
    while trace.grow(10 * p.MS):
        monitor.snapshot()
    whole = colltrace.analyze(cluster.folder)
    report = report_with(monitor, lambda one: one.alarms)
    assert monitor._job.has_dropped_calls
    assert p.only_alarm(report).step == p.only_alarm(whole).step


def test_whole_logs_are_fetched_on_demand(cluster, monkeypatch):
    monkeypatch.setattr(following, "MAX_WINDOW", 4)
    monkeypatch.setattr(tail, "MIN_GROWTH_BYTES", 0)
    monkeypatch.setattr(rereading, "MAX_CALLS", 0)
    trace, monitor = cluster.play([[*LOOP, p.stuck(30)]] * 3), Monitor(cluster.hosts, Options())
    while trace.grow(10 * p.MS):
        monitor.snapshot()
    snapshot = wait_until(
        lambda: (one := monitor.snapshot()).evidence.trace.log(1).dropped_calls and one
    )
    assert len(snapshot.evidence.trace.log(1)) < len(snapshot.whole.trace.log(1)) == len(LOOP)


@pytest.mark.parametrize("froze_in_call", [False, True])
def test_a_silent_host_that_the_others_wait_for_is_named(cluster, froze_in_call):
    stalled = p.all_reduce(10)
    builders = p.play([[*LOOP, stalled], [*LOOP, stalled], [*LOOP, p.stuck(30)]], ending=20)
    if froze_in_call:
        builders[2].call(builders[2].source().segment.calls.signature[-1], 41 * p.MS)
    trace = GrowingTrace(cluster.folder, builders, hosts=HOSTS)
    trace.grow(50 * p.MS)
    monitor = Monitor(cluster.hosts, Options(stall_limit=0.2))
    assert report_with(monitor, lambda one: one.calls > 120).status == "ok"
    cluster.servers[2].stop()
    trace.grow(60 * p.SECOND)
    report = report_with(monitor, lambda one: "host_lost" in kinds(one))
    finding = p.only_alarm(report)
    assert finding.summary == "host n2 stopped answering, while ranks 0,1 wait"
    assert (report.action.cause, report.action.exclude_hosts) == ("host", ("n2",))


def test_a_host_that_only_the_monitor_cannot_reach_is_not_blamed(cluster, monkeypatch):
    """Not while the job moves on, nor when it later hangs. Once it answers, nothing is lost."""
    trace = cluster.play([[*LOOP, p.barrier(20)]] * 2 + [[*LOOP, p.stuck(30)]], slowed=1000)
    trace.grow(5 * p.SECOND)
    monitor = Monitor(cluster.hosts, Options(stall_limit=0.1))
    report_with(monitor, lambda one: one.calls > 9)
    port = cluster.servers[2].port
    cluster.servers[2].stop()
    trace.grow(20 * p.SECOND)
    report = report_with(monitor, lambda one: one.findings)
    assert (kinds(report), report.status) == (["host_silent"], "ok")
    trace.grow(10**6 * p.SECOND)
    with monkeypatch.context() as patch:  # the silence lasts as long as the imagined job did
        patch.setattr(HostsFeed, "silences", lambda _: {"n0": 0, "n1": 0, "n2": 20_035})
        report = report_with(monitor, lambda one: one.alarms)
    assert kinds(report) == ["call_stalled", "host_silent"]
    assert (report.action.exclude_hosts, report.action.processes) == ((), ())
    cluster.servers[2] = cluster.serve(2, port)
    report = report_with(monitor, lambda one: kinds(one) == ["rank_stuck"])
    assert report.calls == colltrace.analyze(cluster.folder).calls


def test_a_silent_host_is_not_blamed_for_another_hosts_late_rank(cluster):
    trace = cluster.play([[*LOOP, p.stuck(30)], *[[*LOOP, p.barrier(20)]] * 2])
    trace.grow(60 * p.SECOND)
    monitor = Monitor(cluster.hosts, Options(stall_limit=0.01))
    report_with(monitor, lambda one: one.alarms)
    cluster.servers[2].stop()
    report = report_with(monitor, lambda one: "host_silent" in kinds(one))
    assert (p.only_alarm(report).culprits, report.action.exclude_hosts) == ((0,), ())


@pytest.mark.parametrize("ask", ["news", "files", "end"])
@pytest.mark.parametrize("header", [None, b"Bearer " + b"x" * 16, b""])
def test_nothing_is_served_without_the_token(cluster, ask, header):
    options = flight.FlightCallOptions(headers=[(b"authorization", header)] * (header is not None))
    ticket = flight.Ticket(json.dumps({"ask": ask, "cursors": {}, "roster": "", "keys": []}))
    location, direct = cluster.hosts.addresses[0].location, [("grpc.enable_http_proxy", 0)]
    with (
        flight.connect(location, generic_options=direct) as client,
        pytest.raises(flight.FlightUnauthenticatedError),
    ):
        client.do_get(ticket, options).read_all()


def test_a_wrong_token_is_an_error_and_no_silent_host(cluster):
    monitor = Monitor(Hosts(cluster.hosts.addresses, "another job's token"), Options())
    with pytest.raises(WrongTokenError, match="refuses the token"):
        monitor.snapshot()


@pytest.mark.parametrize(
    ("hosts", "token", "message"),
    [
        ("n1", "short", "set COLLTRACE_TOKEN"),
        ("n[1-4]", TOKEN, "scontrol show hostnames"),
        ("n1:http", TOKEN, "is no address"),
        (" , ", TOKEN, "is empty"),
    ],
)
def test_bad_input_is_named(monkeypatch, hosts, token, message):
    monkeypatch.setenv("COLLTRACE_TOKEN", token)
    with pytest.raises(ColltraceError, match=message):
        Hosts.parse(hosts)


def test_hosts_are_listed_with_commas_or_on_lines(monkeypatch):
    monkeypatch.setenv("COLLTRACE_TOKEN", TOKEN)
    addresses = Hosts.parse("n1,n2:7\n[::1]\nn1\n").addresses
    assert list(map(str, addresses)) == ["n1:29555", "n2:7", "[::1]:29555"]


def test_a_gathered_trace_has_the_same_verdict_and_nothing_else(cluster, tmp_path):
    cluster.play([[*LOOP, p.barrier(20)], *[[*LOOP, p.all_reduce(21)]] * 2]).grow(60 * p.SECOND)
    (cluster.folder / "n0" / "notes.txt").write_text("private")
    (cluster.folder / "n0" / "journal" / "link").symlink_to(cluster.folder / "n0" / "notes.txt")
    assert list(gather(cluster.hosts, tmp_path / "copy").values()) == [1, 1, 1]
    assert colltrace.analyze(tmp_path / "copy") == colltrace.analyze(cluster.folder)
    cluster.servers[1].stop()
    assert list(gather(cluster.hosts, tmp_path / "copy").values()) == [1, "it does not answer", 1]


@pytest.mark.parametrize("name", ["../journal/x", "journal/../../x", "{root}/journal/x", "x"])
def test_a_host_cannot_write_outside_its_folder(tmp_path, name):
    with pytest.raises(ColltraceError, match="no part of a trace"):
        write_rows([(name.format(root=tmp_path), b"")], tmp_path / "copy")
    assert not list(tmp_path.iterdir())
