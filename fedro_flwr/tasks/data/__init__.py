"""Data sets: ours by name, or a user's by import path. Only `loading` needs torch."""
