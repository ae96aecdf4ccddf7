# @package _global_
# scikit-learn's 8 x 8 digits. No download.
data:
  name: digits
