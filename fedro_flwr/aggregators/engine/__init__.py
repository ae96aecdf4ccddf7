"""The passes over the clients' models, on a CPU or a GPU. Rules reach them through `Rows`."""
