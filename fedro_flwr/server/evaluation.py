"""One round of federated evaluation."""

from fedro_flwr.server.budget import NoSafeResult, majority, remaining_fhat
from fedro_flwr.server.config import Config
from fedro_flwr.server.metrics import Reports, is_number
from fedro_flwr.server.replies import Replies


def evaluate(config: Config, replies: Replies) -> tuple[float, Reports]:
    """The median loss, and the clients' metrics. Raises NoSafeResult if too few report."""
    if replies.failed and not config.accept_failures:
        raise NoSafeResult("a client failed, and accept_failures is False")
    received = [reply for _, reply in sorted(replies.by_node.items())]
    usable = [reply for reply in received if is_number(reply.loss)]
    rejected = len(received) - len(usable)
    fhat = remaining_fhat(config, majority, len(usable), rejected, replies.missing)
    loss = Reports.of([{"loss": reply.loss} for reply in usable], fhat).medians["loss"]
    return float(loss), Reports.of([reply.metrics for reply in usable], fhat)
