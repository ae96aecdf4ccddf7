# One hidden layer. Option: hidden.
name: mlp
