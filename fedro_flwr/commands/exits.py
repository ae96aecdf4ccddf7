"""How every command ends: with one line for a mistake, and without a trace when it is stopped."""

import io
import math
import signal
import sys
from collections.abc import Callable, Sequence
from time import monotonic

from fedro_flwr._util.words import printable
from fedro_flwr.errors import Ambiguous, UsageError

_TIDYING_SECONDS = 10


def exit_status(work: Callable[[], object], if_interrupted: str = "") -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A pipe on Windows cannot encode κ.
    stopped = -math.inf

    def interrupt(*_: object) -> None:
        """Schedulers and `timeout` stop a job with SIGTERM, and mean what Ctrl-C means.

        A job's script may pass on the same signal, which must not interrupt the last writes.
        """
        nonlocal stopped
        if monotonic() > stopped + _TIDYING_SECONDS:
            stopped = monotonic()
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        work()
    except UsageError as error:
        lines = str(error).splitlines() if isinstance(error, Ambiguous) else [str(error)]
        print("error:", "\n  ".join(map(printable, lines)), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"\nInterrupted. {if_interrupted}".rstrip(), file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def how_to_resume(words: Sequence[str]) -> str:
    but = ", without overwrite," if any("overwrite=" in word for word in words) else ""
    return f"Run the same command again{but} to go on."
