# Flipped labels, disguised with the validation set of fhat=auto.
name: insider
