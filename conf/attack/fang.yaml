# Just past the honest extremes. Option: b.
name: fang
