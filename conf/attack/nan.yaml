# A model of NaN.
name: nan
