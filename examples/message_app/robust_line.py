"""Linear regression on the Message API, in NumPy alone. Node 0 lies about everything."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

TRUTH = np.array([1.0, -2.0, 3.0])

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    k = int(context.node_config["partition-id"])
    (w,) = message.content["arrays"].to_numpy_ndarrays()
    x = np.random.default_rng(k).normal(size=(100, 3))
    y = x @ TRUTH
    for _ in range(20):
        w = w - 0.2 * x.T @ (x @ w - y) / len(y)
    metrics = {"num-examples": len(y), "loss": float(np.mean((x @ w - y) ** 2))}
    if k == 0:
        w, metrics = w + 1e6, {"num-examples": 10**12, "loss": 1e9}
    content = RecordDict({"arrays": ArrayRecord([w]), "metrics": MetricRecord(metrics)})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    from fedro_flwr.strategies.message import Trust  # here, since the nodes need none of it

    config = context.run_config
    strategy = Trust(
        min_available_nodes=config["nodes"],
        fraction_evaluate=0.0,
        folder=config["folder"] or None,
    )
    result = strategy.start(grid, ArrayRecord([np.zeros(3)]), config["rounds"])
    arrays = result.arrays.to_numpy_ndarrays()
    print("weights:", *arrays)
    if config["save-to"]:
        np.savez(config["save-to"], *arrays)
