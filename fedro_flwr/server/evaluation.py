"""One round of federated evaluation."""

from typing import NamedTuple

from fedro_flwr.server.budget import NoSafeResult, majority, remaining_fhat
from fedro_flwr.server.config import Config
from fedro_flwr.server.ledger import account
from fedro_flwr.server.metrics import Reports, is_number
from fedro_flwr.server.record import RoundRecord
from fedro_flwr.server.replies import Replies


class Evaluation(NamedTuple):
    loss: float
    reports: Reports


def evaluate(config: Config, t: int, replies: Replies) -> tuple[Evaluation | None, RoundRecord]:
    """The pooled loss and the clients' metrics, unless too few report. `kept` then says why."""
    by_site = sorted({replies.name(reply.node): reply for reply in replies.received}.items())
    usable = [reply for _, reply in by_site if is_number(reply.loss)]
    rejected = {r.node: "its loss is no finite number" for _, r in by_site if not is_number(r.loss)}
    used, missing = tuple(reply.node for reply in usable), replies.missing
    nodes = account(replies, used, rejected, {}, {})
    try:
        if not config.accept_failures and replies.failed:
            raise NoSafeResult("a client failed, and accept_failures is False")
        fhat = remaining_fhat(config, majority, len(usable), len(rejected), missing)
    except NoSafeResult as reason:
        return None, RoundRecord(t, (), rejected, missing, None, False, str(reason), {}, nodes)
    losses = config.reports(usable, fhat, [{"loss": reply.loss} for reply in usable])
    evaluation = Evaluation(float(losses.pooled["loss"]), config.reports(usable, fhat))
    degraded = fhat != config.fhat
    return evaluation, RoundRecord(t, used, rejected, missing, fhat, degraded, None, {}, nodes)
