# Two hidden layers with LayerNorm. Options: hidden, norm.
name: mlp
