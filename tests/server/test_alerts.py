"""When an alert starts and ends, on made-up measures."""

import pytest

from fedro_flwr.aggregators.history.table import History
from fedro_flwr.server.alerts import watch
from fedro_flwr.server.ledger import Measured
from fedro_flwr.server.record import NodeRecord, RoundRecord


def alerts_by_round(rounds):
    """Each round is its number, with each site's status and measures."""
    history, alerts, found = History.new(), {}, {}
    for t, sites in rounds:
        nodes = {name: NodeRecord(name, name, status) for name, (status, _) in sites.items()}
        record = RoundRecord(t, (), {}, 0, None, False, None, {}, nodes)
        measures = {name: each for name, (_, each) in sites.items() if each}
        history, alerts = watch(history, alerts, record, dict.fromkeys(sites, 1.0), measures)
        found[t] = [*alerts]
    return found


@pytest.mark.parametrize(("share", "alerted"), [(0.19, ["a"]), (0.21, [])])
def test_five_rounds_under_half_of_fedavgs_share_are_an_alert(share, alerted):
    site = "used", Measured(share, fedavg_share=0.4, cause="pull")
    found = alerts_by_round((t, {"a": site}) for t in range(1, 6))
    assert (found[4], found[5]) == ([], alerted)


def test_an_alert_ends_a_hundred_rounds_after_its_site_was_last_asked():
    others = {"b": ("used", Measured())}
    found = alerts_by_round([(1, {"a": ("rejected", None)}), (100, others), (101, others)])
    assert found == {1: ["a"], 100: ["a"], 101: []}
