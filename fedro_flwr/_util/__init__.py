"""Small helpers that every layer may use. They need only NumPy."""
