"""Everything that touches Ray: the connection, the placement of actors, and their pool."""
