"""The key `log`, with the real libraries: on local files, and against a server on loopback."""

import gzip
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace

import pytest

from fedro_flwr.settings import Execution, Part, Settings
from fedro_flwr.store import tracking
from fedro_flwr.store.checkpoint import Progress
from fedro_flwr.store.layout import SWEEP
from fedro_flwr.store.reading import Run
from fedro_flwr.store.trackers import TRACKERS
from fedro_flwr.store.writing import RunFolder

REPORTS = "WANDB_ERROR_REPORTING"


@pytest.fixture(autouse=True)
def _only_local(monkeypatch, tmp_path, tmp_path_factory):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB_", "MLFLOW_"))}
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(
        kept,
        HOME=str(tmp_path),
        WANDB_MODE="offline",
        WANDB_BASE_URL="http://127.0.0.1:9",
        WANDB_ERROR_REPORTING="false",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_TRACKING_URI=f"sqlite:///{tmp_path_factory.getbasetemp()}/mlflow.db",
        MLFLOW_EXPERIMENT_NAME=tmp_path.name,
    )
    monkeypatch.chdir(tmp_path)
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()
    os.environ.clear()
    os.environ.update(before)


def claim(path, log, overwrite=False, **keys):
    return RunFolder.claim(Path(path), Settings(**keys, execution=Execution(log=log)), overwrite)


def rows(first, last, ends=False):
    made = [{"round": t, "loss": t / 2, "rule_a%": None if t % 2 else t} for t in range(last + 1)]
    result = {"status": "finished", "accuracy": None, "rounds": last, "seconds": 1.0}
    return Progress(made[first:], (), result=result if ends else None)


def play(path, log, rounds, **keys):
    with claim(path, log, rounds=rounds, **keys) as folder:
        folder.record(rows(0, 1))
        folder.record(rows(0, 1))  # A new column makes a simulation repeat its rows.
        folder.record(rows(2, rounds, ends=True))


def wandb_records(file):
    """A .wandb file has a header of 7 bytes, and so has each record within its first block."""
    data, at = file.read_bytes(), 7
    assert len(data) < 2**15
    while at < len(data):
        end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        yield import_module("wandb.proto.wandb_internal_pb2").Record.FromString(data[at + 7 : end])
        at = end


def in_wandb():
    for file in Path("wandb").glob("offline-run-*/*.wandb"):
        records = [*wandb_records(file)]
        (run,) = (each.run for each in records if each.HasField("run"))
        config = {item.key: json.loads(item.value_json) for item in run.config.update}
        steps = [each.history.step.num for each in records if each.HasField("history")]
        yield SimpleNamespace(name=run.display_name, group=run.run_group, keys=config, steps=steps)


def in_mlflow():
    client = import_module("mlflow").MlflowClient()
    experiment = client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"])
    for run in client.search_runs([experiment.experiment_id]):
        assert run.info.status == "FINISHED"
        if run.data.params:
            parent = client.get_parent_run(run.info.run_id)
            yield SimpleNamespace(
                name=run.info.run_name,
                group=parent.info.run_name if parent else "",
                keys=run.data.params | run.data.tags,
                steps=sorted(x.step for x in client.get_metric_history(run.info.run_id, "loss")),
            )


READ = {"wandb": in_wandb, "mlflow": in_mlflow}
both = pytest.mark.parametrize("log", READ)


def killed(log):
    def add_and_die(tracker, sent):
        add(tracker, sent)
        os.kill(os.getpid(), 9)

    add, TRACKERS[log].add = TRACKERS[log].add, add_and_die
    with claim("run", log, rounds=4) as folder:
        folder.record(rows(0, 2))


@both
def test_one_curve_through_a_kill_and_more_rounds_and_another_on_overwrite(
    log, capsys, pytestconfig
):
    code = f"from tests.store.test_trackers import killed; killed({log!r})"
    variables = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    assert subprocess.run([sys.executable, "-c", code], env=variables).returncode == -9
    play("run", log, 4)
    play("run", log, 6)
    (run,) = READ[log]()
    assert (run.name, run.group, run.steps) == ("run", "", [*range(7)])
    assert (int(run.keys["rounds"]), run.keys["data"]) == (6, "digits")
    play("run", log, 3, overwrite=True)
    assert sorted(run.steps for run in READ[log]()) == [[*range(4)], [*range(7)]]
    assert "warning" not in capsys.readouterr().err


@both
def test_a_sweeps_cells_are_written_at_once_and_grouped_without_secrets(log):
    Path("grid").mkdir()
    Path("grid", SWEEP).touch()
    model = Part("mine.Net", {"hf_token": "hush", "hub": {"api_key": "hush"}, "max_tokens": 9})
    with claim("grid/a", log, model=model) as a, claim("grid/b", log, model=model) as b:
        a.record(rows(0, 1))
        b.record(rows(0, 0))
        a.record(rows(2, 2, ends=True))
        b.record(rows(1, 3, ends=True))
    runs = [*READ[log]()]
    found = sorted((run.name, run.group, run.steps) for run in runs)
    assert found == [("a", "grid", [0, 1, 2]), ("b", "grid", [0, 1, 2, 3])]
    assert int(runs[0].keys["model.max_tokens"]) == 9
    assert "hush" not in str(runs)


def test_an_ended_run_is_sent_later_and_edited_code_begins_a_new_curve():
    play("ended", None, 2)
    with claim("ended", "mlflow", rounds=2) as folder:
        assert folder.done
    assert [run.steps for run in in_mlflow()] == [[0, 1, 2]]
    ids = []
    for digest in "aab":
        with claim("run", "mlflow", code={"mine.rule": digest}) as folder:
            folder.record(rows(0, 1))
        ids.append(Path("run", tracking.ID).read_text())
    assert ids[0] == ids[1] != ids[2]


@pytest.fixture
def wandb_server():
    """As much of W&B's server as a run needs in order to begin, resume and end."""
    got = SimpleNamespace(history=[], requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            got.requests.append(text := (gzip.decompress(body) if body[0] == 31 else body).decode())
            asked, data = json.loads(text), {}
            got.history += asked.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            project = {"id": "p", "name": "mine", "entity": {"id": "e", "name": "me"}}
            name = (asked.get("variables") or {}).get("name")
            run = {"id": "r", "name": name, "config": "{}", "project": project}
            if "upsertBucket" in text:
                data = {"upsertBucket": {"bucket": run}}
            elif "RunResumeStatus" in text and got.history:
                run |= {"historyLineCount": len(got.history), "summaryMetrics": got.history[-1]}
                run |= {"historyTail": json.dumps(got.history[-1:]), "eventsTail": "[]"}
                run |= {"eventsLineCount": 0, "logLineCount": 0, "wandbConfig": '{"t": 1}'}
                data = {"model": project | {"bucket": run}}
            elif "createRunFiles" in text:
                data = {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": []}}
            elif "viewer" in text:
                data = {"viewer": {"id": "v", "entity": "me", "username": "me", "flags": "{}"}}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

        def log_message(self, *_):
            """Keep the test's output empty."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{server.server_port}"
        os.environ |= {"WANDB_MODE": "online", "WANDB_API_KEY": "k" * 40, "WANDB_PROJECT": "mine"}
        yield got
        import_module("wandb").teardown()
        server.shutdown()


def test_wandbs_server_gets_the_rounds_that_it_lacks_and_nothing_needless(wandb_server, capsys):
    play("run", "wandb", 4)
    del wandb_server.history[3:]  # These were still on their way when the run was killed.
    play("run", "wandb", 6)
    assert [json.loads(line)["round"] for line in wandb_server.history] == [*range(7)]
    assert "warning" not in capsys.readouterr().err
    sent = "".join(wandb_server.requests)
    assert '"project":"mine"' in sent
    for needless in ("events.jsonl", "output.log", "requirements", "metadata", "diff.patch"):
        assert needless not in sent
    assert f'"host":"{os.uname().nodename}"' not in sent


@pytest.mark.parametrize(
    ("log", "variables", "cause"),
    [
        ("wandb", {"WANDB_MODE": "online"}, "run `wandb login`"),
        ("mlflow", {"MLFLOW_TRACKING_URI": "nonsense://"}, "nonsense"),
        ("tensorboard", {}, "tensorboard"),
    ],
)
def test_a_failing_tracker_costs_a_sweep_one_warning(log, variables, cause, capsys):
    os.environ |= variables
    Path(SWEEP).touch()
    for cell in "ab":
        Path(cell).mkdir()
        Path(cell, "tensorboard").touch()
        play(cell, log, 2)
        assert Run.open(cell).status == "finished"
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"warning: log={log} failed") and cause in line.partition("(")[2]


def test_a_tracker_that_hangs_does_not_hold_up_the_run(monkeypatch, capsys):
    answered = Event()
    monkeypatch.setattr(TRACKERS["tensorboard"], "add", lambda *_: answered.wait())
    monkeypatch.setattr(tracking, "PATIENCE", 0.01)
    play("run", "tensorboard", 2)
    answered.set()
    assert Run.open("run").status == "finished"
    assert capsys.readouterr().err.count("still busy") == 1


def test_telemetry_is_off_unless_the_user_has_set_it(monkeypatch):
    def instead_of_import(name):
        seen.append(os.environ[{"wandb": REPORTS, "mlflow": "MLFLOW_DISABLE_TELEMETRY"}[name]])
        raise ImportError(name)

    seen = []
    monkeypatch.setattr(tracking, "import_module", instead_of_import)
    del os.environ[REPORTS], os.environ["MLFLOW_DISABLE_TELEMETRY"]
    play("a", "wandb", 2)
    play("b", "mlflow", 2)
    os.environ[REPORTS] = "true"
    play("c", "wandb", 2)
    os.environ[REPORTS] = "false"
    assert seen == ["false", "true", "true"]
