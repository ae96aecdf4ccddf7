"""From the command line, through Hydra, to frozen and validated settings."""
