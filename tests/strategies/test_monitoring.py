"""examples/monitoring.py, scraped as Prometheus would."""

import runpy
from http.client import HTTPConnection
from pathlib import Path

import pytest

from fedro_flwr.strategies.message import Trust
from tests.strategies.federation import APIS, Sent, always, model, near_one

prometheus = pytest.importorskip("prometheus_client")


def test_the_rounds_and_alerts_reach_prometheus():
    export = runpy.run_path(str(Path(__file__).parents[2] / "examples/monitoring.py"))["export"]
    strategy = Trust(names={4: 'Pi"sa'}.get, on_round=export)
    APIS["message"].run(strategy, model(), [*map(always, [*near_one(4), Sent(model(1e6))])], 3)
    server, _ = prometheus.start_http_server(0, addr="127.0.0.1")
    try:
        (connection := HTTPConnection("127.0.0.1", server.server_port)).request("GET", "/metrics")
        page = connection.getresponse().read().decode().splitlines()
    finally:
        server.shutdown()
        server.server_close()
    wanted = "fedro_round 3.0", 'fedro_replies_total{status="used"} 15.0'
    assert {*wanted, 'fedro_alert{site="Pi\\"sa"} 1.0'} <= {*page}
