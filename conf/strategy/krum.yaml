# The update nearest to its n - fhat neighbours.
name: krum
