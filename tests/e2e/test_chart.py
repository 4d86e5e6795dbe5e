"""packaging/chart: what it renders, and its containers run as rendered."""

import http.client
import json
import ssl
import subprocess
import threading
import tomllib
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import kubernetes_validate
import pytest
import yaml
from harness import BIN, Reply, eventually, tool_call
from pods import CHART, Pod, helm, render
from setups import ALL, at_once, echo
from siem import TOKEN
from test_tls import ROOT, Certificate
from watchers import BOARDS, RULES

pytestmark = pytest.mark.needs("helm", "unshare", "prometheus")

pytest_plugins = ["siem"]

HOST = "exeat.agents.svc"
MINT = ["exeat", "key", "mint", "--tenant=north", "--agent=helper", "--user=ann", "--catalogue=all"]
ON_LOOPBACK = {
    "bindAddress": "${POD_IP}",
    "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
    "shutdownDelaySeconds": 1,
}
PEER = [{"namespaceSelector": {"matchLabels": {"team": "agents"}}}]
EVERYTHING = ON_LOOPBACK | {
    "image": {"repository": "registry.example/exeat", "tag": "1", "pullSecrets": ["pull"]},
    "server": {
        "max_request_bytes": 2097152,
        "trusted_proxies": ["10.8.0.0/24"],
        "hosts": ["a.example"],
    },
    "replicas": 3,
    "fleet": {"urlSecret": "db", "settings": {"grace": "1m"}},
    "tlsSecret": "tls",
    "tokensKeySecret": "keys",
    "secretFiles": ["keys", "123"],
    "secretEnv": ["crm"],
    "volumes": {"data": {"storageClass": "fast"}},
    "extraVolumes": [{"name": "docs", "persistentVolumeClaim": {"claimName": "docs"}}],
    "extraVolumeMounts": [{"name": "docs", "mountPath": "/docs"}],
    "service": {"type": "LoadBalancer", "annotations": {"a": "1"}},
    "ingress": {"host": "gateway.example", "className": "nginx", "tlsSecret": "public"},
    "forward": {"to": "otlp+https://logs.example", "tokenSecret": "siem", "args": ["--details"]},
    "networkPolicy": {"enabled": True, "clients": PEER},
    "monitoring": {"podMonitor": True, "alerts": True, "dashboards": True, "labels": {"a": "b"}},
    "podLabels": {"a": "b"},
    "podAnnotations": {"a": "b"},
    "priorityClassName": "high",
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"operator": "Exists"}],
}


def policy_of(objects):
    return tomllib.loads(objects["ConfigMap", "exeat-policy"]["data"]["exeat.toml"])


def rules_of(objects):
    groups = objects["PrometheusRule", "exeat"]["spec"]["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


@pytest.mark.parametrize(
    "values", [None, EVERYTHING, {"maintenance": True}], ids=["default", "all", "maintenance"]
)
def test_it_passes_helm_lint_and_kubernetes_schemas(values):
    helm("lint", "--strict", CHART, values=values)
    for it in render(values).values():
        # Kubernetes has no schemas for the Prometheus Operator's kinds.
        if it["apiVersion"] != "monitoring.coreos.com/v1":
            for version in "1.30", "1.37":
                kubernetes_validate.validate(it, version, strict=True)


def test_its_version_is_the_programs():
    version = subprocess.check_output([BIN / "exeat", "--version"], text=True).split()[1]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


def test_nothing_is_open_unless_it_is_asked_for():
    objects = render()
    assert policy_of(objects)["server"]["listen"] == "127.0.0.1:8750"
    assert ("Service", "exeat") not in objects
    pod = objects["StatefulSet", "exeat"]["spec"]["template"]["spec"]
    assert pod["securityContext"]["runAsNonRoot"] and not pod["automountServiceAccountToken"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    for container in pod["initContainers"] + pod["containers"]:
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert container["securityContext"]["allowPrivilegeEscalation"] is False
    rules = render(EVERYTHING)["NetworkPolicy", "exeat"]["spec"]["ingress"]
    assert rules == [{"from": PEER, "ports": [{"port": "mcp"}]}]


def test_settings_reach_the_policy_with_their_types():
    policy = policy_of(render(EVERYTHING))
    assert repr(policy["server"]["max_request_bytes"]) == "2097152"
    assert {HOST, "gateway.example", "a.example"} <= set(policy["server"]["hosts"])
    assert policy["server"]["trusted_proxies"] == ["10.8.0.0/24"]
    assert policy["fleet"]["grace"] == "1m"


@pytest.mark.parametrize(
    "values, why",
    [
        ({"replicas": 2}, "set fleet.urlSecret"),
        ({"replica": 2}, "replica"),
        ({"server": None}, "server"),
        ({"forward": {"to": "https://splunk.example"}}, "/forward/to"),
        ({"server": {"listen": "127.0.0.1:1"}}, "/server/listen"),
        ({"policy": "[server]\nrate = '1/s'"}, "the chart writes the policy's [server]"),
        ({"ingress": {"host": "a.example"}}, "needs tlsSecret"),
        ({"monitoring": {"runbookUrl": "docs/runbook.md"}}, "runbookUrl"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, why):
    assert why in helm("template", CHART, values=values, code=1)


def test_names_and_numbers_are_taken_as_people_write_them():
    digest = "sha256:" + "ab" * 32
    for image in {"tag": digest}, {"repository": f"exeat@{digest}"}:
        objects = render({"image": image, "server": {"max_connections": "1000"}})
        pod = objects["StatefulSet", "exeat"]["spec"]["template"]["spec"]
        assert pod["containers"][0]["image"] == f"exeat@{digest}"
        assert policy_of(objects)["server"]["max_connections"] == 1000
    rendered = yaml.safe_load_all(helm("template", "2.exeat.prod", CHART))
    services = [it["metadata"]["name"] for it in rendered if it and it["kind"] == "Service"]
    assert services == ["r2-exeat-prod-pods"]


@contextmanager
def cluster_with(objects):
    """As much of Kubernetes' API as Helm needs to look up a ConfigMap. Gives Helm's flags."""
    kinds = {"v1": ["ConfigMap", "Service", "ServiceAccount"], "apps/v1": ["StatefulSet"]}
    kinds["policy/v1"] = ["PodDisruptionBudget"]
    versions = {it: [{"groupVersion": f"{it}/v1", "version": "v1"}] for it in ("apps", "policy")}
    answers = {
        "/version": {"major": "1", "minor": "37", "gitVersion": "v1.37.0"},
        "/api": {"versions": ["v1"]},
        "/apis": {"groups": [{"name": name, "versions": it} for name, it in versions.items()]},
        "/api/v1/namespaces/agents/configmaps/exeat-policy": objects["ConfigMap", "exeat-policy"],
    }
    for group, names in kinds.items():
        resources = [{"name": f"{it.lower()}s", "kind": it, "namespaced": True} for it in names]
        path = "/api/v1" if group == "v1" else f"/apis/{group}"
        answers[path] = {"groupVersion": group, "resources": resources}

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path.partition("?")[0])
            self.send_response(200 if answer else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer or {}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"--kube-apiserver=http://127.0.0.1:{server.server_port}"
        yield [address, "--dry-run=server", "--disable-openapi-validation"]
        server.shutdown()


def test_an_upgrade_that_would_stop_the_gateway_in_use_is_refused():
    upgrade = ["template", "exeat", CHART, "--namespace=agents", "--is-upgrade"]
    assert "--reset-then-reuse-values" in helm(*upgrade, values={"maintenance": True}, code=1)
    lone = {"policy": ALL}
    founder = lone | {"fleet": {"urlSecret": "db"}}
    with cluster_with(render(lone)) as flags:
        said = helm(*upgrade, *flags, values=founder | {"replicas": 2}, code=1)
        assert "replicas=1 first" in said
    with cluster_with(render(founder)) as flags:
        assert "replicas: 2" in helm(*upgrade, *flags, values=founder | {"replicas": 2})


def test_a_package_holds_the_projects_own_alerts_and_dashboards(tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    (package,) = tmp_path.glob("*.tgz")
    objects = render({"monitoring": {"alerts": True, "dashboards": True}}, package)
    assert rules_of(objects) == RULES
    boards = objects["ConfigMap", "exeat-dashboards"]["data"]
    assert {name.removeprefix("exeat-"): json.loads(it) for name, it in boards.items()} == BOARDS


def test_alerts_link_to_the_runbook_and_notice_a_pod_that_is_gone(tmp_path):
    own = {"monitoring": {"alerts": True, "runbookUrl": "https://wiki.example/exeat"}}
    for values, base in (own, "wiki.example/exeat"), (EVERYTHING, "gateway.example/runbook"):
        objects = render(values)
        links = [rule["annotations"]["runbook_url"] for rule in rules_of(objects).values()]
        assert links == [f"https://{base}#{alert.lower()}" for alert in RULES]

    (tmp_path / "rules.yml").write_text(yaml.safe_dump(objects["PrometheusRule", "exeat"]["spec"]))
    (relabeling,) = objects["PodMonitor", "exeat"]["spec"]["podMetricsEndpoints"][0]["relabelings"]
    a, gone, c = (relabeling["replacement"].replace("${1}", f"exeat-{n}") for n in range(3))
    series = [{"series": f'up{{job="exeat", instance="{it}"}}', "values": "1x9"} for it in (a, c)]
    firing = 'count by (instance) (ALERTS{alertname="ExeatDown", alertstate="firing"})'
    expected = [{"labels": f'{{instance="{gone}"}}', "value": 1}]
    case = {"expr": firing, "eval_time": "5m", "exp_samples": expected}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [case]}
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yml"], "tests": [test]})
    )
    subprocess.run(["promtool", "test", "rules", "test.yml"], cwd=tmp_path, check=True)


@pytest.fixture
def install(tmp_path):
    """Starts a release's pods together. Those of a later one get the same claims."""
    pods = []

    def install(values, secrets):
        objects = render(ON_LOOPBACK | values)
        count = objects["StatefulSet", "exeat"]["spec"]["replicas"]
        new = [Pod(tmp_path, number, objects, secrets) for number in range(count)]
        pods.extend(new)
        at_once(Pod.start, new)
        return new

    yield install
    for pod in pods:
        pod.stop_sidecars()
        if pod.process:
            pod.process.kill()
            pod.process.wait()


def call(pod, key, tool="echo", arguments=None, certificate=None):
    """By the Service's name. With a certificate, over TLS that trusts no other."""
    connection = http.client.HTTPConnection(pod.address, pod.port("mcp"), timeout=30)
    with closing(connection):
        connection.connect()
        if certificate:
            context = ssl.create_default_context(cadata=certificate.pem.decode())
            context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
            connection.sock = context.wrap_socket(connection.sock, server_hostname=HOST)
        headers = {
            "Host": HOST,
            "Authorization": f"Bearer {key}",
            "Content-Type": "application/json",
        }
        connection.request(
            "POST", "/mcp", json.dumps(tool_call(tool, arguments or {"value": 1})), headers
        )
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def verify(pod, receipts, *flags):
    (pod.folder / "tmp/receipts").write_text("".join(json.dumps(it) + "\n" for it in receipts))
    pod.exec("exeat-audit", "verify", "--receipt", "/tmp/receipts", *flags)


def as_secret(certificate):
    return {"tls.crt": certificate.pem.decode(), "tls.key": certificate.key_pem().decode()}


def test_one_gateway_serves_follows_its_files_and_restarts(install, source):
    first, renewed = Certificate(HOST, ROOT), Certificate(HOST, ROOT)
    secrets = {"tls": as_secret(first), "app": {"token": "s3cret"}, "team": {"TEAM": "blue"}}
    headers = 'headers = { X-Token = "${file:/run/secrets/exeat/app/token}", X-Team = "${TEAM}" }\n'
    policy = source.policy + headers + echo(source) + ALL
    values = {"policy": policy, "tlsSecret": "tls", "secretFiles": ["app"], "secretEnv": ["team"]}
    (pod,) = install(values, secrets)
    pod.wait_until_ready()
    assert pod.exec("id", "-u") == "10001\n"
    assert "Read-only" in pod.exec("mkdir", "/etc/exeat/new", code=1)
    key = pod.exec(*MINT).strip()
    replies = [call(pod, key, certificate=first)]

    def loaded(times):
        return (pod.folder / "log").read_text().count("policy loaded") == times

    # Neither an upgrade of the policy nor a renewed certificate replaces the pod.
    values["policy"] += echo(source, 'remote = "echo"', name="again")
    earlier, pod.objects = pod.objects, render(ON_LOOPBACK | values)
    assert earlier["StatefulSet", "exeat"] == pod.objects["StatefulSet", "exeat"]
    pod.mount_volumes("policy")
    eventually(lambda: loaded(1))
    replies.append(call(pod, key, "again", certificate=first))
    secrets["tls"] = as_secret(renewed)
    pod.mount_volumes("secret")
    eventually(lambda: loaded(2))
    replies.append(call(pod, key, certificate=renewed))

    assert pod.delete() == 0
    pod.start()
    pod.wait_until_ready()
    replies.append(call(pod, key, certificate=renewed))
    assert [reply.data for reply in replies] == [{"value": 1}] * 4
    verify(pod, [reply.receipt for reply in replies])


def test_a_restored_volume_is_noticed_and_mended_in_maintenance(install, source, tmp_path):
    values = {"policy": source.policy + echo(source) + ALL, "server": {"plain_http": True}}
    values["shutdownDelaySeconds"] = 0
    (pod,) = install(values, {})
    pod.wait_until_ready()
    key, snapshot = pod.exec(*MINT).strip(), "/tmp/snapshot"
    pod.exec("cp", "-r", "ledger", snapshot)
    assert call(pod, key).receipt and pod.delete() == 0
    pod.exec("sh", "-ec", f"rm -r ledger; cp -r {snapshot} ledger")
    pod.start()
    assert pod.process.wait(30) == 1
    assert "exeat ledger succeed" in (pod.folder / "log").read_text()

    (idle,) = install(values | {"maintenance": True}, {})
    assert not idle.passes("readinessProbe")
    idle.exec("exeat", "ledger", "succeed")
    idle.delete()
    pod.start()
    pod.wait_until_ready()
    verify(pod, [call(pod, key).receipt])


def test_the_forwarder_outlasts_a_wrong_token_and_the_gateway(install, source, siem):
    values = {"policy": source.policy + echo(source) + ALL, "server": {"plain_http": True}}
    values["forward"] = {
        "to": f"splunk+{siem.url}",
        "tokenSecret": "siem",
        "args": ["--format=json"],
    }
    secrets = {"siem": {"token": "wrong"}, "crm": {"CRM_TOKEN": "for the gateway alone"}}
    own = {"name": "OWN", "valueFrom": {"secretKeyRef": {"name": "crm", "key": "CRM_TOKEN"}}}
    values["env"] = [*ON_LOOPBACK["env"], own]
    (pod,) = install(values | {"secretEnv": ["crm"], "secretFiles": ["crm"]}, secrets)
    forwarder = pod.spec["initContainers"][1]
    seen = pod.exec("sh", "-c", "env; cat /run/secrets/*/*", container=forwarder)
    assert "wrong" in seen and "alone" not in seen
    pod.wait_until_ready()
    receipt = call(pod, pod.exec(*MINT).strip()).receipt
    eventually(lambda: "check the token" in (pod.folder / "log").read_text())
    secrets["siem"] = {"token": TOKEN}
    pod.mount_volumes("secret")
    assert pod.sidecars[0].poll() is None and pod.delete() == 0
    assert receipt["hash"] in [it["hash"] for it in siem.events]
    assert siem.events[-1]["kind"] == "stop"


def test_a_fleet_of_two_shares_its_keys_and_restarts_one_at_a_time(install, source, fleet, siem):
    values = {"policy": source.policy + echo(source) + ALL + "[approvals]\n", "replicas": 2}
    values |= {
        "server": {"plain_http": True},
        "fleet": {"urlSecret": "db"},
        "tokensKeySecret": "keys",
        "forward": {"to": f"otlp+{siem.url}", "tokenSecret": "siem", "args": ["--format=json"]},
    }
    pods = install(
        values,
        {"db": {"url": fleet.url}, "keys": {"tokens.key": "ab" * 32}, "siem": {"token": TOKEN}},
    )
    at_once(Pod.wait_until_ready, pods)
    key = pods[0].exec(*MINT).strip()
    receipts = {pod: [call(pod, key).receipt] for pod in pods}
    for pod, other in pods, reversed(pods):
        assert pod.delete() == 0
        receipts[other].append(call(other, key).receipt)
        pod.start()
        pod.wait_until_ready()
        receipts[pod].append(call(pod, key).receipt)
    members = [line.split() for line in pods[1].exec("exeat", "fleet", "list").splitlines()[1:]]
    origins = {name: origin for name, origin, *_ in members}
    assert sorted(origins) == ["exeat-0", "exeat-1"]
    for pod in pods:
        assert all(receipts[pod])
        verify(pod, receipts[pod], "--gateway", origins[pod.name])
    recorded = {receipt["hash"] for pod in pods for receipt in receipts[pod]}
    eventually(lambda: recorded <= {event["hash"] for event in siem.events}, 60)
