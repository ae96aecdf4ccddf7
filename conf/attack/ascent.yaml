# Straight up the loss, as far out as honest updates lie. Option: reach.
name: ascent
