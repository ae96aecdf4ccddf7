# Inner product manipulation. Option: factor.
name: ipm
