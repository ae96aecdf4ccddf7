from flwr.app import Context
from flwr.client import Client, ClientApp

from fedro_flwr.clients import GaussianClient, HonestClient
from robust_digits.task import load_part, make_model


def client_fn(context: Context) -> Client:
    k, config = int(context.node_config["partition-id"]), context.run_config
    if k < config["byzantine"]:
        return GaussianClient(client_id=k).to_client()
    data = load_part(k, config["nodes"])
    steps = config["local-steps"]
    return HonestClient(make_model(), data, local_steps=steps, lr=0.3, client_id=k).to_client()


app = ClientApp(client_fn)
