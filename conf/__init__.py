"""The Hydra configs of `python -m fedro_flwr.run`."""
