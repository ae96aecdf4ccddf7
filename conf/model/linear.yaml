# One linear layer: logistic or linear regression.
name: linear
