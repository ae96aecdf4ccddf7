"""`python -m fedro_flwr.advise n=100 f=10`: which f̂ and which rule to use."""

import sys

from fedro_flwr.commands.advise import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
