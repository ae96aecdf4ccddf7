# The mean of the models with the least validation loss. It needs no fhat.
name: fedgreed
