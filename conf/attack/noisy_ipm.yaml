# ipm, with noise that tells the attackers apart.
name: noisy_ipm
