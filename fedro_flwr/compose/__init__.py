"""From the keys on a command line, through Hydra, to checked settings. Hydra stops here."""
