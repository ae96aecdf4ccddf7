"""`python -m fedro_flwr.run strategy=krum_nnm fhat=5`: one experiment, or with -m a sweep."""

import sys

from fedro_flwr.simulation.process import loading

if __name__ == "__main__":
    with loading():
        from fedro_flwr.commands.run import main
    sys.exit(main())
