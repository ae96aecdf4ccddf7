# The mean of the n - fhat best by Krum's score.
name: multi_krum
