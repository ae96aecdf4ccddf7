# opt_ipm, with noise that tells the attackers apart.
name: noisy_opt_ipm
