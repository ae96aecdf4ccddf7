"""The adapters for `flwr.server.strategy`. Their public names are in `fedro_flwr.strategies`."""
