"""Print the mode of authentication that an actor of a private Ray runs under."""

from fedro_flwr.cluster.pool import ActorPool
from fedro_flwr.settings import Execution
from tests.sweep.probe import Probe, ask

if __name__ == "__main__":
    with ActorPool.start(Probe, Execution(device="cpu"), 1) as pool:
        print(ask(pool, "describe")[0]["RAY_AUTH_MODE"])
