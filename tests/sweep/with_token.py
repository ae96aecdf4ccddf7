"""Print the mode of authentication that an actor of a private Ray runs under."""

from fedro_flwr.cluster.pool import ActorPool
from fedro_flwr.settings import Execution
from tests.sweep.probe import Probe

if __name__ == "__main__":
    with ActorPool.start(Probe, Execution(device="cpu"), 1) as pool:
        while not pool.idle:
            pool.reply()
        pool.call(None, pool.idle.pop(), "describe")
        print(pool.reply(timeout=120).value["RAY_AUTH_MODE"])
