"""Write 500 made-up patients to SITE.csv: eight measurements, and whether the patient is ill.

python export.py SITE [SCALE]
"""

import sys
from pathlib import Path

import numpy as np

site, scale = sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 1
rng = np.random.default_rng([*site.encode()])
x = rng.normal(size=(500, 8))
ill = x @ np.linspace(-2, 2, 8) > rng.logistic(size=len(x))

# The site may be training now, so the new file takes the old one's place in one step.
np.savetxt(f"{site}.new", np.column_stack([x * scale, ill]), "%.5g", ",")
Path(f"{site}.new").replace(f"{site}.csv")
