"""Data, partitions, models and local training. Nothing here knows of Flower, Ray or Hydra."""
