"""The manifests, on a real control plane with the real Dask operator."""

import json
import os
import re
import time
from pathlib import Path

import psutil
import pytest
import yaml
from distributed import Client

import distroc as dr
from tests.clusters import jobs
from tests.clusters.kube_control_plane import control_plane, operator_chart
from tests.clusters.kube_namespace import Namespace, name_of, selects
from tests.minio import BUCKET, KEY, SECRET
from tests.servers import wait_until

pytestmark = pytest.mark.cluster

REPOSITORY = Path(__file__).parents[2]
MANIFESTS = REPOSITORY / "deploy/kubernetes"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def namespace(plane, tmp_path):
    with Namespace(plane, tmp_path) as namespace:
        yield namespace
        namespace.kubectl("delete", "daskautoscalers,daskjobs", "--all", "--wait=false")


@pytest.fixture
def bucket(namespace, minio, inputs):
    """The inputs are in MinIO, and its keys in the Secret."""
    for path in inputs.iterdir():
        minio.filesystem().put_file(str(path), f"{BUCKET}/{path.name}")
    keys = [f"--from-literal={name}={value}" for name, value in minio.environment.items()]
    namespace.kubectl("create", "secret", "generic", "distroc-s3", *keys)
    return minio


def documented_overlay(folder):
    """The manual's kustomization, which runs a study."""
    [text] = re.findall(
        r"```yaml\n(.*?)```", (REPOSITORY / "docs/scaling/kubernetes.md").read_text(), re.S
    )
    text = text.replace("../deploy/kubernetes", os.path.relpath(MANIFESTS, folder))
    (folder / "kustomization.yaml").write_text(text)
    return folder


def start_cluster(namespace, workers):
    [scheduler] = namespace.await_pods("scheduler", 1)
    processes = [namespace.start(scheduler)]
    pods = namespace.await_pods("worker", workers)
    wait_until(lambda: "Scheduler at" in namespace.log(scheduler).read_text(), "the scheduler")
    processes += map(namespace.start, pods)
    for pod in [scheduler, *pods]:
        namespace.await_probes(pod)
    return dict(zip(map(namespace.address, [scheduler, *pods]), processes, strict=True))


def listening_addresses(process):
    parent = psutil.Process(process.pid)
    sockets = [s for p in [parent, *parent.children(recursive=True)] for s in p.net_connections()]
    return {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}


def admits(policy, labels, port, namespace=None):
    """Whether a Pod may connect. It is in the policy's own namespace, unless another is named."""

    def matches(peer):
        wanted = peer.get("namespaceSelector", {}).get("matchLabels", {})
        return wanted.get("kubernetes.io/metadata.name") == namespace and selects(
            peer["podSelector"]["matchLabels"], {"metadata": {"labels": labels}}
        )

    return any(
        any(map(matches, rule["from"]))
        and ("ports" not in rule or port in [entry["port"] for entry in rule["ports"]])
        for rule in policy["spec"]["ingress"]
    )


@pytest.mark.parametrize("overlay", ["job", "notebook"])
def test_the_manifests_are_accepted_strictly_and_a_misspelt_field_is_not(plane, overlay):
    text = plane.kubectl("kustomize", MANIFESTS / overlay)
    apply = ["apply", "--dry-run=server", "--validate=strict", "--filename=-"]
    plane.kubectl(*apply, stdin=text)
    refused = plane.attempt(*apply, stdin=text.replace("livenessProbe", "livelinessProbe"))
    assert refused.returncode == 1
    assert re.search("unknown field .*livelinessProbe", refused.stderr)


def test_the_namespace_refuses_an_unrestricted_pod(plane, namespace):
    refused = plane.attempt("--namespace", namespace.name, "run", "plain", "--image=distroc")
    assert 'violates PodSecurity "restricted' in refused.stderr


def test_each_policy_covers_its_own_pods_and_admits_only_their_peers(namespace):
    for overlay in ["job", "notebook"]:
        namespace.kubectl("apply", "--kustomize", MANIFESTS / overlay)
    for component, count in {"scheduler": 2, "worker": 3, "job-runner": 1}.items():
        namespace.await_pods(component, count)
    pods, policies = namespace.get("pods"), namespace.get("networkpolicies")
    assert list(map(name_of, policies)) == ["distroc-job", "distroc-notebook"]
    chart = yaml.safe_load((operator_chart() / "Chart.yaml").read_text())
    operator = {"app.kubernetes.io/name": chart["name"]}  # as the chart labels its Pod
    for policy in policies:
        for pod in pods:
            is_own = name_of(pod).startswith(name_of(policy))
            assert selects(policy["spec"]["podSelector"]["matchLabels"], pod) == is_own
            assert admits(policy, pod["metadata"]["labels"], 8786) == is_own
        notebook = {"distroc/client-of": name_of(policy)}
        assert admits(policy, notebook, 8786)
        assert admits(policy, operator, 8787, "dask-operator")
        assert not admits(policy, notebook, 8786, "elsewhere")
        assert not admits(policy, operator, 8787, "elsewhere")
        assert not admits(policy, {}, 8786)
    for pod in pods:
        [container] = pod["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/tmp"]
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}


@pytest.mark.parametrize("job", ["grid", "study"])
def test_the_pods_finish_the_job(namespace, bucket, local_result, tmp_path, job):
    folder = MANIFESTS / "job" if job == "grid" else documented_overlay(tmp_path)
    namespace.kubectl("apply", "--validate=strict", "--kustomize", folder)
    [runner] = namespace.await_pods("job-runner", 1)
    namespace.await_pods("scheduler", 1)
    process = namespace.start(runner)  # first, so it has to wait for the others
    for address, server in start_cluster(namespace, workers=2).items():
        assert listening_addresses(server) == {address}
    assert process.wait(300) == 0, namespace.log(runner).read_text()

    found = jobs.result(job, BUCKET, storage_options=bucket.storage_options)
    jobs.assert_same(job, found, local_result(job))
    [scheduler] = namespace.pods("scheduler")
    assert "Receive client connection" in namespace.log(scheduler).read_text()
    logs = "".join(log.read_text() for log in tmp_path.glob("*.log"))
    everything = logs + json.dumps(namespace.get("pods,daskjobs"))
    assert KEY not in everything
    assert SECRET not in everything

    namespace.report(runner, phase="Succeeded")
    wait_until(
        lambda: namespace.get("daskjobs")[0]["status"]["jobStatus"] == "Successful", "the job's end"
    )
    wait_until(lambda: len(namespace.get("pods")) == 1, "the cluster's removal")


def test_the_notebook_cluster_computes_then_grows_and_shrinks(namespace, bucket, inputs):
    namespace.kubectl("apply", "--validate=strict", "--kustomize", MANIFESTS / "notebook")
    two_at_most = ["--type=merge", "--patch", json.dumps({"spec": {"maximum": 2}})]
    namespace.kubectl("patch", "daskautoscaler", "distroc-notebook", *two_at_most)
    started = start_cluster(namespace, workers=1)
    with Client(f"tcp://{namespace.scheduler_address()[1]}:8786", timeout=120) as client:
        scores = dr.read_scores(
            f"{BUCKET}/scores.parquet", target="y", storage_options=bucket.storage_options
        )
        found = dr.roc_grid(scores, resolution=11).counts.compute()

        backlog = client.map(time.sleep, [1] * 1000, pure=False)
        pods = namespace.await_pods("worker", 2)
        [added] = [pod for pod in pods if namespace.address(pod) not in started]
        namespace.start(added)
        client.wait_for_workers(2, timeout=120)
        client.cancel(backlog)

        def lone_worker():
            workers = list(client.scheduler_info()["workers"].values())
            return len(workers) == len(namespace.pods("worker")) == 1 and workers[0]

        worker = wait_until(lone_worker, "the idle cluster to shrink")
        assert name_of(namespace.pods("worker")[0]).startswith(worker["name"])
        assert (worker["nthreads"], worker["memory_limit"]) == (2, 4 * 2**30)
    scores = dr.read_scores(inputs / "scores.parquet", target="y")
    assert found.equals(dr.roc_grid(scores, resolution=11).counts.compute())
