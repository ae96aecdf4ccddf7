# Honest training on reversed labels.
name: label_flip
