"""`python -m fedro_flwr.redteam strategy=trust`: search for the worst attack on a rule."""

import sys

from fedro_flwr.commands.redteam import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
