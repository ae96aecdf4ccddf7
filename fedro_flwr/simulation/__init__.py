"""One experiment, played in one process or over Ray's actors. Begin with `loop.Simulation`."""
