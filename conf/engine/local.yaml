# @package _global_
# Train the clients in this process.
engine: local
