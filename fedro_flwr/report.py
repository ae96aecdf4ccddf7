"""`python -m fedro_flwr.report DIR`: tables and figures of a run, a sweep or a deployment."""

import sys

from fedro_flwr.commands.report import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
