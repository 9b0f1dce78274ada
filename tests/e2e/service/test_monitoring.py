"""The systemd units, the alert rules and the Grafana dashboard."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from cluster_model import make_hosts
from harness import wait_until
from schedulers import Receiver

ROOT = Path(__file__).resolve().parents[3]
UNITS, MONITORING = ROOT / "packaging/systemd", ROOT / "packaging/monitoring"
CASES = ROOT / "tests/fixtures/alert_cases.yml"
BOARD = json.loads((MONITORING / "grafana.json").read_text())
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())
ALERTS = {rule["alert"]: rule["expr"] for group in RULES["groups"] for rule in group["rules"]}
QUERIES = [
    re.sub(r"\$(instance|host)\b", ".*", target["expr"])
    for panel in BOARD["panels"]
    for target in panel["targets"]
]


def promtool(*words):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    done = subprocess.run(["promtool", *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_is_in_the_manual():
    promtool("test", "rules", CASES)
    for path in (CASES, ROOT / "docs/monitoring.md"):
        assert set(re.findall(r"Shakedown[A-Z]\w+", path.read_text())) == set(ALERTS)


def test_every_query_of_the_dashboard_parses(tmp_path):
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(QUERIES)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")
    assert len(QUERIES) >= len({panel["id"] for panel in BOARD["panels"]}) == len(BOARD["panels"])


def test_the_queries_use_only_real_metrics_and_labels(only_if_full, service, simulation, tmp_path):
    simulation.build(make_hosts("a100-roce", 2)).write_speeds(1)
    with Receiver() as receiver:
        service.start(env={"SHAKEDOWN_WEBHOOK": receiver.url, "no_proxy": "*"})
        for rank, (host, own) in enumerate(simulation.hosts):
            variables = own | {"STAND_IN_HOST": str(rank)}
            service.spawn("worker", "--node-name", host.name, env=variables)
        wait_until(lambda: len(service.hosts()) == 2)
        for _ in range(7):
            service.await_end(service.submit("gemm", "--steps", 20))
        service("fleet", simulation.hosts[0][0].name, "--mark", "bad", "--reason", "a test")
        service.await_steps(service.submit("burn-in", "--duration", "1h"))
        wait_until(lambda: "TAKEN_OUT" in service.fetch("metrics")[1])
        samples = re.findall(r"^(shakedown_.*) (\S+)$", service.fetch("metrics")[1], re.MULTILINE)

    labels = {}
    for series, _ in samples:
        labels.setdefault(series.split("{")[0], {"instance"}).update(re.findall(r'(\w+)="', series))
    used = " ".join([*QUERIES, *ALERTS.values(), json.dumps(BOARD["templating"])])
    for name, matchers in re.findall(r"(shakedown_\w+)(\{.*?\})?", used):
        assert set(re.findall(r"(\w+)[=!]", matchers)) <= labels[name], name

    # These list faults that this fleet does not have.
    may_be_empty = re.compile(r"shakedown_(device_state|host_repeat_offender|device_errors)")
    found = {"eval_time": "1m", "exp_samples": [{"labels": "{}", "value": 1}]}
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": f"{value} {value}"} for name, value in samples],
        "promql_expr_test": [
            found | {"expr": f"count({query}) > bool 0"}
            for query in QUERIES
            if not may_be_empty.search(query)
        ],
    }
    (tmp_path / "cases.yml").write_text(json.dumps({"tests": [case]}))
    promtool("test", "rules", tmp_path / "cases.yml")


def settings_of(name):
    return re.findall(r"^(\w+)=(.*)", (UNITS / name).read_text(), re.MULTILINE)


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_the_units_variables_are_flags(shakedown, command):
    flags = re.findall(r"--([\w-]+)", shakedown(command, "--help").out)
    known = {flag.upper().replace("-", "_") for flag in [*flags, "webhook"]}
    files = [*UNITS.glob(f"*{command}*"), *([UNITS / "slurm.conf"] if command == "serve" else [])]
    used = set(re.findall(r"SHAKEDOWN_(\w+)=", "".join(path.read_text() for path in files)))
    assert used and used <= known


def test_the_units_commands_make_a_service_with_a_worker(only_if_full, shakedown, service):
    shakedown.write("token", "a-token\n")
    service.token = "a-token"
    ours = {"LISTEN": service.address, "WEB": service.web, "BACKEND": "cpu", "TOKEN": ""}
    ours = {f"SHAKEDOWN_{name}": value for name, value in ours.items()}
    for command in ("serve", "worker"):
        unit = dict(settings_of(f"shakedown-{command}.service"))
        here = str(shakedown.directory)
        _, *words = shlex.split(unit["ExecStart"].replace("${CREDENTIALS_DIRECTORY}", here))
        variables = dict(one.split("=") for one in unit["Environment"].replace("%S", here).split())
        variables |= dict(settings_of(f"{command}.env")) | service.environment | ours
        process = service.spawn(*words, env=variables)
        if command == "serve":
            service.read_places(process)
    wait_until(service.hosts)
    assert (shakedown.directory / "shakedown/runs.db").exists()


def test_the_workers_unit_hides_nothing_that_it_must_test():
    unit = dict(settings_of("shakedown-worker.service"))
    hiding = "PrivateDevices DeviceAllow DevicePolicy ProtectClock ProtectKernelLogs ProcSubset"
    assert not set(hiding.split()) & set(unit)
    assert (unit["LimitMEMLOCK"], unit["AmbientCapabilities"]) == ("infinity", "CAP_SYSLOG")
