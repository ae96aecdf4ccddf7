"""One round on the server, free of Flower. Begin with `round.step`."""
