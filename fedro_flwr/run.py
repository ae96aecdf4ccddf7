"""`python -m fedro_flwr.run strategy=krum_nnm fhat=5`: one experiment, or with -m a sweep."""

import sys

from fedro_flwr.commands.run import main

if __name__ == "__main__":
    sys.exit(main())
