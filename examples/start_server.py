"""A hand-written server with five clients, on Flower's older entry points.

    python examples/start_server.py [PORT]

The clients estimate the mean of their data. One sends NaN, even when asked for a starting model.
"""

import os
import socket
import sys
import time
from threading import Thread

# Flower reads this on import, and otherwise reports each start to its makers.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")

import numpy as np
from flwr.client import NumPyClient, start_client
from flwr.server import ServerConfig, start_server

from fedro_flwr.strategies import KrumNNM


class Estimator(NumPyClient):
    def __init__(self, k: int) -> None:
        self.mean = np.random.default_rng(k).normal(3, 1, (1000, 2)).mean(axis=0)

    def get_parameters(self, config):
        return [np.zeros(2)]

    def fit(self, parameters, config):
        return [(parameters[0] + 3 * self.mean) / 4], 1000, {}


class Saboteur(NumPyClient):
    def get_parameters(self, config):
        return [np.full(2, np.nan)]

    def fit(self, parameters, config):
        return self.get_parameters(config), 10**12, {}


def serve(port: int) -> None:
    def show(server_round, arrays, config):
        print(f"round {server_round}: estimate", *arrays[0].round(2))

    start_server(
        server_address=f"127.0.0.1:{port}",
        config=ServerConfig(num_rounds=4, round_timeout=60),
        strategy=KrumNNM(fhat=1, min_available_clients=5, fraction_evaluate=0.0, evaluate_fn=show),
    )


def join(port: int, client: NumPyClient) -> None:
    while True:  # start_client gives up if the server is not listening yet
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.1)
    start_client(server_address=f"127.0.0.1:{port}", client=client.to_client())


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8080
    for client in [Saboteur(), *map(Estimator, range(4))]:
        Thread(target=join, args=(port, client), daemon=True).start()
    serve(port)
