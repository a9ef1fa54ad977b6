"""Settings for every test, the examples in the docs included."""

import os
from importlib.util import find_spec

# The tests run in parallel, and their matrices are small: more threads only get in the way.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"

# PyTorch is optional, so the examples that need it are collected only where it is installed.
collect_ignore = [] if find_spec("torch") else ["invcausal/torch", "docs/torch.md"]
