"""Reads our data sets and users' files into NumPy arrays. Nothing here needs torch."""
