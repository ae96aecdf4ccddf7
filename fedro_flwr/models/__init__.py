"""The built-in torch models, and any model's arrays as Flower exchanges them."""
