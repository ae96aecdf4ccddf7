# The paper's: a model of pure noise. Option: variance.
name: gaussian
