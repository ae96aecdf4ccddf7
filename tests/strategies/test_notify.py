"""examples/notify.py, with a real strategy and a receiver on loopback."""

import json
import logging
import os
import re
import runpy
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest

from fedro_flwr.strategies import RoundRecord
from fedro_flwr.strategies.message import Trust
from tests.strategies.federation import APIS, Sent, always, model, near_one

pytest.importorskip("apprise")
EXAMPLE = Path(__file__).parents[2] / "examples/notify.py"
NAMES = runpy.run_path(str(EXAMPLE))
Notifier, SECRET = NAMES["Notifier"], "s3cr3t" * 5
MARKUP = (
    "@everyone <!channel> <@U1> <b>b</b> &lt; [a](http://evil.test/x) www.evil.test evil。test "
    "10.0.0.1 *b* _i_ ~s~ `c` ||s|| :smile: #room /stop \\n\n> q \u202e＠all is 1.5e+03 or 0.25."
)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        receiver.asked.set()
        receiver.awake.wait()
        status = receiver.statuses.pop(0) if receiver.statuses else 200
        if status == 200:
            receiver.bodies.append(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *args):
        pass


@pytest.fixture
def receiver(monkeypatch, caplog):
    """It answers with its `statuses` and then with 200, but only while it is `awake`."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    look_up = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    caplog.set_level(1)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.bodies, server.statuses, server.awake, server.asked = [], [], Event(), Event()
    server.host = f"127.0.0.1:{server.server_port}"
    server.url = f"json://{server.host}/{SECRET}?rto=600"
    server.awake.set()
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.awake.set()
    server.shutdown()
    server.server_close()
    assert not [each for each in caplog.get_records("call") if SECRET in each.getMessage()]


def train(notify):
    """Pisa sends NaN in rounds 2 to 4 of 9. Return the rounds in which it had an alert."""
    records = []

    def pisa(w):
        return Sent(model(float("nan"))) if 1 <= len(records) <= 3 else near_one(5)[4]

    strategy = Trust(names={4: "Pisa"}.get, on_round=lambda r: (records.append(r), notify(r)))
    APIS["message"].run(strategy, model(), [*map(always, near_one(4)), pisa], 9)
    return [record.round for record in records if "Pisa" in record.alerts]


def alerting(alerts, t=1):
    return RoundRecord(t, (), {}, 0, None, False, None, {}, alerts=alerts)


def messages(receiver):
    return [body["message"] for body in receiver.bodies]


def errors(caplog):
    ours = [each for each in caplog.records if each.name == "flwr.notify"]
    return [each.getMessage() for each in ours if each.levelno == logging.ERROR]


START = "ALERT, round 2: Pisa: Its reply was rejected: array '0' holds NaN or infinity"
END = "Round 7: the alert has ended for Pisa"


@pytest.mark.parametrize("statuses", [[], [500, 404]])
def test_an_alert_is_sent_once_as_it_starts_and_once_as_it_ends(receiver, caplog, statuses):
    receiver.statuses += statuses
    with Notifier(receiver.url, patience=60) as notify:
        assert train(notify) == [2, 3, 4, 5, 6]
    assert messages(receiver) == [START, END]
    assert not errors(caplog)


def test_a_message_that_keeps_failing_is_logged_and_the_next_is_sent(receiver, caplog):
    receiver.statuses += [500] * 3
    with Notifier(receiver.url, pauses=[0, 0], patience=60) as notify:
        train(notify)
    assert messages(receiver) == [END]
    assert errors(caplog) == [f"not sent, after 3 tries: {START!r}"]


def test_the_rounds_go_on_while_the_receiver_hangs(receiver):
    receiver.awake.clear()
    with Notifier(receiver.url, patience=60) as notify:
        assert train(notify)
        assert receiver.asked.wait(60)
        assert not receiver.bodies
        receiver.awake.set()
    assert messages(receiver) == [START, END]


def test_the_program_ends_while_the_receiver_hangs(receiver):
    receiver.awake.clear()
    program = f"""
import runpy, sys, types
with runpy.run_path({str(EXAMPLE)!r})["Notifier"]({receiver.url!r}, patience=0) as notify:
    notify(types.SimpleNamespace(round=1, alerts=dict(Pisa="Broken.")))
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        try:
            assert receiver.asked.wait(120)
            _, said = process.communicate(timeout=50)
        finally:
            process.kill()
    assert process.returncode == 0
    assert "messages not yet sent: 1" in said
    assert SECRET not in said


def test_few_and_short_messages_wait_however_many_alerts_there_are(receiver, caplog):
    receiver.awake.clear()
    many = {f"{site} {'x' * 999}": "y" * 999 for site in range(20)}
    with Notifier(receiver.url, patience=60) as notify:
        notify(alerting(many))
        assert receiver.asked.wait(60)
        for t in range(110):
            notify(alerting(many if t % 2 else {}, t))
        receiver.awake.set()
    assert (len(receiver.bodies), len(errors(caplog))) == (101, 10)
    assert all(len(text) < 1900 and "And 15 more" in text for text in messages(receiver))


def test_a_failed_run_is_told_without_the_errors_text(receiver):
    with pytest.raises(RuntimeError), Notifier(receiver.url, patience=60):
        raise RuntimeError(SECRET)
    assert messages(receiver) == ["The run has failed with RuntimeError: see the server's log."]


@pytest.mark.parametrize("url", [SECRET, f"nothing://{SECRET}", f"slack://!{SECRET}", ""])
def test_a_bad_url_is_refused_at_once_and_not_shown(receiver, url):
    with pytest.raises(ValueError, match="one that Apprise knows") as refusal:
        Notifier(url)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("json://{host}/{secret}", None),
        ("mmost://{host}/{secret}", None),
        ("slack://T1/B1/{secret}", "webhook_url"),
        ("discord://1234/{secret}", "notify_url"),
        ("discord://1234/{secret}?format=markdown", "notify_url"),
        ("tgram://123456789:{secret}/42", "notify_url"),
    ],
)
def test_a_clients_text_stays_text_in_each_service(receiver, url, address):
    with Notifier(url.format(host=receiver.host, secret=SECRET), patience=60) as notify:
        if address:  # The service's fixed address is replaced by the receiver's.
            assert hasattr(notify.apprise[0], address)
            setattr(notify.apprise[0], address, f"http://{receiver.host}/")
        notify(alerting({"<!here>": MARKUP}))
    (body,) = receiver.bodies
    (text,) = re.findall(r'ALERT[^"]*', json.dumps(body, ensure_ascii=False))
    # For Markdown, Apprise puts a backslash before some punctuation.
    assert re.sub(r"\\\\(?=[().+-])", "", text).replace("&nbsp;", " ") == (
        "ALERT, round 1: here: everyone channel U1 b b b lt a (http: evil test x) www evil test "
        "evil test 10 0 0 1 b i s c s smile: room stop n q all is 1.5e+03 or 0.25."
    )
