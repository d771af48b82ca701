"""A real `torchrun --nnodes 4` on four hosts: namespaces with their own names, links and folders.

`make test-hosts` runs this inside a network namespace of its own, which holds the monitor and two
bridges: one for the job, and one between the monitor and the hosts. Nothing reaches further.
"""

import json
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

import colltrace
from support.cli import COLLTRACE, started
from support.launch import DEADLINE_S, job_environment, wait_until, write_script

HOSTS = range(4)
NETWORKS = {"job": "10.71.1", "mon": "10.71.2"}
TOKEN = {"COLLTRACE_TOKEN": "0123456789abcdef"}
ADDRESSES = ",".join(f"{NETWORKS['mon']}.{host + 1}" for host in HOSTS)
STALL_LIMIT_S, HOST_LIMIT_S, WITHIN_S = 6, 10, 5
JOB = """
import pathlib, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, x, orders = dist.get_rank(), torch.ones(4), pathlib.Path(sys.argv[1])
while not dist.all_reduce(stop := torch.tensor(int((orders / "stop").exists()))) and not stop:
    time.sleep(0.05)
    if rank == 2 and (orders / "stuck").exists():
        time.sleep(600)
    if rank == 2 and (orders / "desync").exists():
        dist.barrier()
    dist.all_reduce(x)
dist.destroy_process_group()
"""


def ip(command, pid=None):
    inside = ["nsenter", "--net", f"--target={pid}"] if pid else []
    subprocess.run([*inside, "ip", *command.split()], check=True, timeout=DEADLINE_S)


@pytest.fixture(scope="module", autouse=True)
def _bridges():
    if [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup]:
        pytest.exit("this changes the network that it runs in; use `make test-hosts`", 2)
    ip("link set lo up")
    for name in NETWORKS:
        ip(f"link add {name} type bridge")
        ip(f"link set {name} up")
    ip(f"address add {NETWORKS['mon']}.100/24 dev mon")


class Cluster:
    """Four hosts, each of which runs one rank under `colltrace run --serve -- torchrun`."""

    def __init__(self, folder, stack):
        self.folder, self.runs = folder, []
        script = write_script(folder, JOB)
        names = "".join(f"{NETWORKS['job']}.{host + 1} n{host}\n" for host in HOSTS)
        (folder / "hosts").write_text("127.0.0.1 localhost\n" + names)
        ip("neighbour flush all")
        for host in HOSTS:
            self.runs.append(stack.enter_context(self._host(host, script)))

    @contextmanager
    def _host(self, host, script):
        disk = self.folder / f"disk{host}"
        disk.mkdir()
        # Its disk is a file system that no other host sees.
        prepare = (
            f"hostname n{host} && mount -t tmpfs none {disk} && "
            f'mount --bind {self.folder}/hosts /etc/hosts && echo && read _ && exec "$@"'
        )
        run = [COLLTRACE, "run", f"--dir={disk}/trace", "--serve=29555", "--linger=60", "--"]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=4"]
        torchrun += [f"--node-rank={host}", "--master-addr=n0", "--master-port=29500"]
        unshare = ["unshare", "--net", "--uts", "--mount", "sh", "-c", prepare, "sh"]
        log = open(self.folder / f"n{host}.log", "wb")  # noqa: SIM115
        process = subprocess.Popen(
            [*unshare, *run, *torchrun, script, self.folder],
            env=job_environment(None, GLOO_SOCKET_IFNAME="job", **TOKEN),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        with log, process:
            try:
                process.stdout.readline()
                self._connect(host, process.pid)
                process.stdin.write(b"\n")
                process.stdin.flush()
                yield process
            finally:
                signal_all(process, signal.SIGKILL)
                for name in NETWORKS:
                    subprocess.run(["ip", "link", "delete", f"{name}{host}"], capture_output=True)

    def _connect(self, host, pid):
        ip("link set lo up", pid)
        for name, network in NETWORKS.items():
            ip(f"link add {name}{host} type veth peer name {name} netns {pid}")
            ip(f"link set {name}{host} master {name} up")
            ip(f"address add {network}.{host + 1}/24 dev {name}", pid)
            ip(f"link set {name} up", pid)

    def order(self, what):
        (self.folder / what).touch()


def signal_all(process, number):
    with suppress(psutil.Error):
        top = psutil.Process(process.pid)
        for one in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                one.send_signal(number)


class Watch:
    """`colltrace watch --json`, and the reports that it has printed."""

    def __init__(self, stack, *options):
        arguments = "watch", "--hosts", ADDRESSES, "--json", "--ignore=straggler", *options
        self.process = stack.enter_context(started(*arguments, **TOKEN))
        self.seen, self._lines = [], queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(ValueError):  # the pipe is closed at the test's end
            for line in self.process.stdout:
                self._lines.put(json.loads(line))

    def until(self, condition):
        def newest():
            self.seen.append(self._lines.get(timeout=DEADLINE_S))
            return condition(self.seen[-1]) and self.seen[-1]

        return wait_until(newest, explain=lambda: str(self.seen[-1]))

    def until_training(self):
        self.until(lambda report: report["calls"] > 40 and report["status"] == "ok")

    def first_fault(self, decidable_in_s):
        """The first report of a fault, which must come soon after that much time from now."""
        decidable = time.time() + decidable_in_s
        report = self.until(lambda report: report["status"] == "fault")
        print(f"\n{report['findings'][0]['summary']}: {report['time'] - decidable:+.1f} s")
        assert report["time"] - decidable <= WITHIN_S
        return report


def verdict(report):
    [alarm] = [finding for finding in report["findings"] if finding["severity"] != "note"]
    action = report["action"]
    return alarm["kind"], alarm["culprits"], action["cause"], action["exclude_hosts"]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def cluster(tmp_path, stack):
    return Cluster(tmp_path, stack)


def training(stack, *options):
    watch = Watch(stack, *options)
    watch.until_training()
    return watch


def test_a_desync_is_named_and_the_workers_are_ended_on_all_hosts(cluster, stack):
    watch = training(stack, "--kill-on-hang")
    cluster.order("desync")
    report = watch.first_fault(0)
    assert verdict(report)[1:] == ([2], "program", [])
    assert report["action"]["processes"][0]["host"] == "n2"
    assert watch.process.wait(DEADLINE_S) == 1
    assert "4 of 4 workers ended" in watch.process.stderr.read()


def test_a_stuck_rank(cluster, stack):
    watch = training(stack, f"--stall-limit={STALL_LIMIT_S}")
    cluster.order("stuck")
    assert verdict(watch.first_fault(STALL_LIMIT_S)) == ("rank_stuck", [2], "undecided", [])


def test_a_frozen_host(cluster, stack):
    watch = training(stack)
    signal_all(cluster.runs[3], signal.SIGSTOP)
    assert verdict(watch.first_fault(HOST_LIMIT_S)) == ("host_lost", [3], "host", ["n3"])


def test_cut_links(cluster, stack):
    """First the monitor's link to a host, and then the job's."""
    watch = training(stack, f"--stall-limit={STALL_LIMIT_S}")
    ip("link set mon1 nomaster")
    cut = watch.until(lambda report: report["findings"])
    later = watch.until(lambda report: report["time"] > cut["time"] + STALL_LIMIT_S)
    assert [finding["kind"] for finding in later["findings"]] == ["host_silent"]
    ip("link set mon1 master mon")
    watch.until(lambda report: not report["findings"])
    assert all(report["status"] != "fault" for report in watch.seen)

    ip("link set job1 nomaster")
    assert verdict(watch.first_fault(STALL_LIMIT_S)) == ("call_stalled", [], "undecided", [])


def test_a_host_that_is_cut_off_altogether(cluster, stack):
    watch = training(stack)
    for name in NETWORKS:
        ip(f"link set {name}1 nomaster")
    assert verdict(watch.first_fault(HOST_LIMIT_S)) == ("host_lost", [1], "host", ["n1"])


def test_killing_the_monitor_harms_nothing_and_the_trace_is_gathered(cluster, stack, tmp_path):
    training(stack).process.kill()
    watch = training(stack)
    cluster.order("stop")
    last = watch.until(lambda report: not report["running"])
    assert watch.process.wait(DEADLINE_S) == 0
    assert not list(tmp_path.glob("disk*/*"))
    with started("gather", "--hosts", ADDRESSES, tmp_path / "all", **TOKEN) as gather:
        assert gather.wait(DEADLINE_S) == 0
    assert [run.wait(DEADLINE_S) for run in cluster.runs] == [0] * 4
    report = colltrace.analyze(tmp_path / "all", ignore="straggler")
    assert (report.findings, report.unchecked, report.calls) == ([], [], last["calls"])
