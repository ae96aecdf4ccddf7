# alie, at the scale that hurts this round's rule most.
name: opt_alie
