"""What the clients of a simulation learn: data, a model and a partition, joined in a `Task`."""
