"""`python -m fedro_flwr.predict RUN FILE`: a stored model's answers for new rows."""

import sys

from fedro_flwr.commands.predict import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
