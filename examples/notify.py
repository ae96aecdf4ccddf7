"""Send a message when an alert starts or ends, or the run fails. It needs `pip install apprise`.

with Notifier(os.environ["ALERT_URL"]) as notify:
    Trust(on_round=notify).start(grid, arrays, num_rounds=100)

The URL is one of Apprise's, such as slack://A/B/C, or jsons://HOST/PATH for a plain webhook.
"""

import logging
import re
from collections.abc import Sequence
from queue import Queue
from threading import Event, Thread
from typing import Self

from apprise import Apprise, AppriseAsset, NotifyFormat

from fedro_flwr.strategies import RoundRecord

log = logging.getLogger("flwr.notify")
MOST_LINES, MOST_WAITING = 5, 100


def plain(text: str, most: int) -> str:
    """Only words, numbers and harmless punctuation, since each service has its own markup."""
    text = re.sub(r"[^\w.:,?'()%+-]|_", " ", text[:most])
    # A dot or colon inside a word could make a link. Only a lone decimal point is spared.
    text = re.sub(r"((?<![\w.])\d+\.\d+(?!\d|\.\S))|[.:](?=\S)", lambda m: m[1] or " ", text)
    return " ".join(text.split())


class Notifier:
    """An `on_round` that leaves the sending to a thread, so that no receiver holds up a round.

    A failed message is tried again after each of `pauses`, in seconds. The end of the `with` block
    waits at most `patience` seconds for the messages that are left.
    """

    def __init__(
        self,
        url: str,
        title: str = "Federated training",
        pauses: Sequence[float] = (5, 30, 120, 600),
        patience: float = 5,
    ) -> None:
        # Both libraries would log the URL, which holds the secret.
        logging.getLogger("apprise").addFilter(lambda record: False)
        logging.getLogger("urllib3").setLevel(logging.CRITICAL)
        # With a timeout of its own, Apprise sends from a thread that holds up the program's end.
        self.apprise = Apprise(asset=AppriseAsset(service_timeout=0, async_mode=False))
        if not self.apprise.add(url) or len(self.apprise) != 1:
            raise ValueError("the URL must be one that Apprise knows, such as jsons://HOST/PATH")
        self.title, self.pauses, self.patience = title, pauses, patience
        self.alerted: set[str] = set()
        self.waiting: Queue[str | None] = Queue()
        self.ending = Event()
        self.thread = Thread(target=self._send_all, daemon=True)
        self.thread.start()

    def __call__(self, record: RoundRecord) -> None:
        now = record.alerts
        lines = [
            f"ALERT, round {record.round}: {plain(site, 50)}: {plain(now[site], 270)}"
            for site in sorted(now.keys() - self.alerted)
        ] + [
            f"Round {record.round}: the alert has ended for {plain(site, 50)}"
            for site in sorted(self.alerted - now.keys())
        ]
        self.alerted = set(now)
        if len(lines) > MOST_LINES:  # A service may refuse a long message.
            lines[MOST_LINES:] = [f"And {len(lines) - MOST_LINES} more: see the server's log."]
        if lines and self.waiting.qsize() < MOST_WAITING:
            self.waiting.put("\n".join(lines))
        elif lines:
            log.error("not sent, since too many messages are waiting: %r", "\n".join(lines))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):  # Its text may hold secrets, so only its type is sent.
            self.waiting.put(
                f"The run has failed with {type(error).__name__}: see the server's log."
            )
        self.waiting.put(None)
        self.ending.set()
        self.thread.join(self.patience)
        if self.thread.is_alive():  # The None in the queue counts for the message being sent.
            log.error("the receiver is too slow; messages not yet sent: %d", self.waiting.qsize())

    def _send_all(self) -> None:
        for text in iter(self.waiting.get, None):
            for pause in (0, *self.pauses):
                self.ending.wait(pause)  # Once the run has ended, there is no time for pauses.
                if self.apprise.notify(text, self.title, body_format=NotifyFormat.TEXT):
                    break
                log.warning("the receiver has refused a message, or has not answered")
            else:
                log.error("not sent, after %d tries: %r", len(self.pauses) + 1, text)
