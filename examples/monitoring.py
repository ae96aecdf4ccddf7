"""Send each round and its alerts to Prometheus. It needs `pip install prometheus-client`.

start_http_server(9464, addr="127.0.0.1")
strategy = Trust(on_round=export)
"""

from prometheus_client import Counter, Gauge

from fedro_flwr.strategies import RoundRecord

ROUND = Gauge("fedro_round", "The latest round")
SKIPPED = Counter("fedro_skipped_rounds", "Rounds that left the model as it was")
REPLIES = Counter("fedro_replies", "Sites, by what became of them in a round", ["status"])
ALERT = Gauge("fedro_alert", "1 for each site that has an alert", ["site"])


def export(record: RoundRecord) -> None:
    ROUND.set(record.round)
    SKIPPED.inc(record.kept is not None)
    for node in record.nodes.values():
        REPLIES.labels(node.status).inc()
    ALERT.clear()
    for site in record.alerts:
        ALERT.labels(site).set(1)
