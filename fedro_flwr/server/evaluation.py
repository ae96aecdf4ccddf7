"""One round of federated evaluation. It changes no model, so it needs no majority."""

from typing import NamedTuple

from fedro_flwr.server.budget import NoSafeResult, check_veto
from fedro_flwr.server.config import Config
from fedro_flwr.server.ledger import account
from fedro_flwr.server.metrics import Reports, is_number
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.replies import Replies


class Evaluation(NamedTuple):
    losses: Reports  # The sites' losses, under the key "loss".
    reports: Reports


def evaluate(config: Config, t: int, replies: Replies) -> tuple[Evaluation | None, RoundRecord]:
    """The sites' losses and metrics. If there are none, the record's `kept` says why."""
    by_site = sorted({replies.name(reply.node): reply for reply in replies.received}.items())
    rejected = {
        reply.node: "its loss is no finite number"
        for _, reply in by_site
        if reply.loss is not None and not is_number(reply.loss)
    }
    usable = [reply for _, reply in by_site if reply.node not in rejected]
    used, missing = tuple(reply.node for reply in usable), replies.missing
    nodes = account(replies, used, rejected, {})
    try:
        check_veto(config, missing)
        if not usable:
            raise NoSafeResult("no usable reply")
    except NoSafeResult as reason:
        return None, RoundRecord(t, (), rejected, missing, None, False, str(reason), {}, nodes)
    examples = [reply.examples for reply in usable]
    evaluation = Evaluation(
        Reports.of([{"loss": reply.loss or 0.0} for reply in usable], examples),
        Reports.of_replies(usable),
    )
    return evaluation, RoundRecord(t, used, rejected, missing, None, False, None, {}, nodes)
