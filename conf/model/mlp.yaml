# Two hidden layers with LayerNorm. Option: hidden.
name: mlp
