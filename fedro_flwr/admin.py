"""`python -m fedro_flwr.admin FOLDER COMMAND`: look after a federation from a shell."""

import sys

from fedro_flwr.commands.admin import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
