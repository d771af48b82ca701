"""`watch` for machines: JSON lines, metrics, and ending a real job's workers on two hosts."""

import json
import re
import sys
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import colltrace
from colltrace.analyzers.options import Options
from colltrace.live.metrics import Metrics
from colltrace.live.monitor import Monitor
from colltrace.live.wire import Endpoint
from support import programs as p
from support.cli import ROOT, started
from support.growing import GrowingTrace
from support.launch import DEADLINE_S, free_port, write_script

TOKEN = {"COLLTRACE_TOKEN": "0123456789abcdef"}
HANGS_ONCE = """
import os, torch, torch.distributed as dist
assert "COLLTRACE_TOKEN" not in os.environ
attempt, rank = os.environ["COLLTRACE_RUN"], int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{__file__}.{attempt}", rank=rank, world_size=2)
dist.barrier() if (attempt, rank) == ("first", 1) else dist.all_reduce(torch.ones(4))
dist.destroy_process_group()
"""
LAUNCHER = 'COLLTRACE_RUN=first "$@" || COLLTRACE_RUN=second "$@"'


def scraped(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = direct.open(f"http://{address}/metrics", timeout=DEADLINE_S).read().decode()
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for one in families for s in one.samples}


def test_metrics_hold_the_verdict_and_a_hosts_name_stays_text(tmp_path):
    GrowingTrace(tmp_path, p.play([[p.barrier(20)], [p.all_reduce(21)]], ending=9)).grow(p.SECOND)
    snapshot, name = Monitor(tmp_path, Options()).snapshot(), 'n"} 1\ncolltrace_ranks 7\\'
    snapshot.evidence.trace.host_answers[name] = False
    metrics = Metrics(Endpoint.to_listen_on("0", "127.0.0.1"))
    metrics.show(snapshot)
    values = scraped(metrics.address)
    assert values["colltrace_status", "fault"] == values["colltrace_cause", "program"] == 1
    assert (values["colltrace_ranks",], values["colltrace_host_answers", name]) == (2, 0)
    rules = re.findall(r"expr: .*?(colltrace_\w+)", (ROOT / "docs/live.md").read_text())
    assert rules
    assert set(rules) <= {key[0] for key in values}


@pytest.mark.job
def test_workers_are_ended_on_all_hosts_and_their_launchers_restart_them(tmp_path):
    script, ports = write_script(tmp_path, HANGS_ONCE), [free_port(), free_port()]
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)

    def host(rank):
        serve = "--dir", tmp_path / f"disk{rank}", "--serve", f"127.0.0.1:{ports[rank]}"
        job = "sh", "-c", LAUNCHER, "sh", sys.executable, script
        return started("run", *serve, "--linger", DEADLINE_S, "--", *job, RANK=str(rank), **TOKEN)

    ending = "--kill-on-hang", "--grace", 0.5, "--on-hang", f"cat > {tmp_path}/told.json"
    watching = "watch", "--hosts", hosts, "--json", "--metrics", 0, *ending
    with host(0) as first, host(1) as second, started(*watching, **TOKEN) as watch:
        assert "metrics are at http://127.0.0.1:" in watch.stderr.readline()
        listening = psutil.Process(watch.pid).net_connections()
        assert [one.laddr.ip for one in listening if one.status == "LISTEN"] == ["127.0.0.1"]
        out, err = watch.communicate(timeout=DEADLINE_S)
        with started("gather", "--hosts", hosts, tmp_path / "all", **TOKEN) as gather:
            assert gather.wait(DEADLINE_S) == 0
        assert [first.wait(DEADLINE_S), second.wait(DEADLINE_S)] == [0, 0]
    reports = list(map(json.loads, out.splitlines()))
    assert "2 of 2 workers ended" in err
    assert "program" in [report["action"]["cause"] for report in reports]
    assert (watch.returncode, reports[-1]["status"], reports[-1]["running"]) == (0, "ok", False)
    told = json.loads((tmp_path / "told.json").read_text())
    assert told["findings"][0]["kind"] == "order_mismatch"
    assert (
        colltrace.analyze(
            tmp_path / "all",
        ).status
        == "ok"
    )
    assert len(colltrace.load(tmp_path / "all").runs) == 2


@pytest.mark.job
def test_nothing_listens_unless_asked_to(tmp_path):
    program = "import signal; print(flush=True); signal.pause()"
    with started("run", "--dir", tmp_path, "--", sys.executable, "-c", program, **TOKEN) as run:
        run.stdout.readline()
        assert psutil.Process(run.pid).net_connections() == []


@pytest.mark.job
def test_a_port_that_is_taken_does_not_cost_the_job(tmp_path):
    taken = Metrics(Endpoint("127.0.0.1", 0)).address
    with started("run", "--dir", tmp_path, "--serve", taken, "--", "true", **TOKEN) as run:
        assert "recorded, but not served" in run.communicate(timeout=DEADLINE_S)[1]
    assert run.returncode == 0
