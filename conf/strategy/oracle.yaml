# The mean of the honest replies, which only a simulation knows.
name: oracle
