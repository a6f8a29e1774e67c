"""`robofeed serve`, and deployments run with Prefect's own command."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest

from robofeed.feed.buffer.status import buffer_status
from tests.support.aloha import write_dataset
from tests.support.flows import PATIENCE, Lab, eventually, free_port, wait_until_gone

FLOWS = (
    "compute-stats",
    "convert-dataset",
    "refill-buffer",
    "preflight",
    "check-data",
    "prepare",
    "train",
    "benchmark-formats",
)


def test_it_prints_the_url_and_the_next_command(served):
    assert f"The Prefect UI is at {served.api.removesuffix('/api')}\n" in served.greeting
    assert "\n    prefect deployment run compute-stats/pretrain\n" in served.greeting
    page = httpx.get(
        served.api.removesuffix("api"), trust_env=False, follow_redirects=True, timeout=PATIENCE
    )
    assert "Prefect" in page.text


def test_every_flow_has_both_deployments_with_described_parameters(served):
    names = {flow["id"]: flow["name"] for flow in served.ask("flows/filter")}
    deployments = {(names[d["flow_id"]], d["name"]): d for d in served.ask("deployments/filter")}
    for deployment in (deployments[f, p] for f in FLOWS for p in ("pretrain", "finetune")):
        assert deployment["description"] and "robofeed" in deployment["tags"]
        assert deployment["global_concurrency_limit"]["limit"] == 1
        for name, parameter in deployment["parameter_openapi_schema"]["properties"].items():
            assert parameter.get("description"), name
            assert parameter.keys() & {"type", "anyOf"}, name


def test_the_deployment_runs_exactly_as_typed(served):
    served.run("prefect", "deployment", "run", "compute-stats/pretrain")
    run = served.ended("compute-stats")
    assert run["state_name"] == "Completed", run["state"]["message"]
    served.task_runs(run, expecting=["stats reach_hdf5", "stats reach_rlds"])
    eventually(lambda: "generated demo data" in "".join(served.logs(run)), "the run's log")
    assert "| reach_hdf5 | 120 |" in served.artifacts(run)["statistics-pretrain"]
    document = json.loads((served.folder / "runs/pretrain/stats/stats.json").read_text())
    assert document["mixture"]["episodes"] == 240


def test_a_deployment_finds_its_profile_from_any_working_directory(served, lab):
    lab.run("prefect", "deployment", "run", "convert-dataset/finetune", "--watch")
    assert (served.folder / "runs/finetune/store/reach_hdf5/manifest.json").exists()
    assert not list(lab.folder.iterdir())


def test_cancel_stops_a_deployed_refill(served):
    served.run("prefect", "deployment", "run", "refill-buffer/finetune")
    (run,) = served.flow_runs("refill-buffer")
    served.task_runs(run, expecting=["fill up"])
    served.cancel(run)
    assert served.ended("refill-buffer")["state_name"] == "Cancelled"
    buffer = served.folder / "runs/finetune/buffer"
    eventually(lambda: not buffer_status(buffer).producers, "the producers to end")


def test_it_uses_a_configured_server_and_deploys_a_labs_own_profile(lab):
    write_dataset(lab.folder / "data")
    name = lab.profile("our-arm")
    with lab.start("robofeed", "serve", "--profile", f"{name}.yaml") as serve:
        serve.wait_for("Stop with Ctrl-C")
        assert "on the configured server" in serve.output
        assert not serve.has_own_server()
        lab.run("prefect", "deployment", "run", f"compute-stats/{name}", "--watch")
    assert (lab.folder / "runs/our-arm/stats/stats.json").exists()


def test_a_password_guards_the_server_and_ctrl_c_leaves_no_process_behind(lone_lab):
    lab, port = lone_lab, free_port()
    lab.env["PREFECT_SERVER_API_AUTH_STRING"] = "lab:s3cret"
    with lab.start("robofeed", "serve", "--port", port) as serve:
        serve.wait_for("Stop with Ctrl-C")
        assert f"PREFECT_API_URL=http://127.0.0.1:{port}/api prefect deployment" in serve.output
        count = f"http://127.0.0.1:{port}/api/flows/count"
        post = partial(httpx.post, count, trust_env=False, timeout=PATIENCE)
        assert post().status_code == 401
        assert post(auth=("lab", "s3cret")).json() == len(FLOWS)
        assert "s3cret" not in serve.output
        family = serve.family()
        sockets = serve.ask_family(lambda process: process.net_connections())
        listening = [c.laddr for some in sockets for c in some if c.status == "LISTEN"]
        assert [tuple(address) for address in listening] == [("127.0.0.1", port)]
        serve.press_ctrl_c()
        assert serve.wait() == 0
        assert "Traceback" not in serve.output
    wait_until_gone(family)


@pytest.mark.parametrize(
    ("host", "said"),
    [("127.0.0.1", "Address already in use"), ("0.0.0.0", "PREFECT_SERVER_API_AUTH_STRING")],
)
def test_a_port_in_use_and_an_open_address_with_no_password_are_refused(tmp_path, host, said):
    with socket.create_server(("127.0.0.1", 0)) as taken:  # So that nothing can ever listen.
        command = ("robofeed", "serve", "--host", host, "--port", taken.getsockname()[1])
        done = Lab(tmp_path, tmp_path / "home").run(*command, status=2)
    assert host in done.stderr and said in done.stderr


def test_prefects_own_deploy_puts_every_deployment_on_a_work_pool(lab):
    # Made through the API: `prefect work-pool create` has the server fetch a catalogue.
    variables = {"type": "object", "properties": {"working_dir": {"type": "string"}}}
    template = {"job_configuration": {"working_dir": "{{ working_dir }}"}, "variables": variables}
    lab.ask("work_pools/", {"name": "robofeed", "type": "process", "base_job_template": template})
    lab.run("robofeed", "init")
    deployments = lab.folder / "prefect.yaml"
    deployments.write_text(
        re.sub(r"name: (pretrain|finetune)", r"name: pooled-\1", deployments.read_text())
    )
    lab.run("prefect", "--no-prompt", "deploy", "--all", env={"PWD": str(lab.folder)})
    pooled = lab.ask("deployments/filter", {"work_pools": {"name": {"any_": ["robofeed"]}}})
    assert len(pooled) == 2 * len(FLOWS)
    assert {found["job_variables"]["working_dir"] for found in pooled} == {str(lab.folder)}


def test_runs_that_are_started_at_once_all_start_with_no_retry_by_the_client(served):
    """The UI does not try again, and SQLite refuses a write that meets another."""
    flow = served.ask("flows/", {"name": "clicked"})
    deployment = served.ask("deployments/", {"name": "at once", "flow_id": flow["id"]})
    start = partial(served.ask, f"deployments/{deployment['id']}/create_flow_run")
    with ThreadPoolExecutor(4) as clicks:
        started = list(clicks.map(start, [{"state": {"type": "PENDING"}}] * 24))
    assert sorted(r["id"] for r in served.flow_runs("clicked")) == sorted(r["id"] for r in started)
