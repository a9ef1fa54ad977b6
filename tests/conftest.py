import hashlib
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

# numba notices a change only in a kernel's own file, not in the routines that it calls.
_sources = sorted([*ROOT.glob("invcausal/kernels/*.py"), ROOT / "invcausal/data/moments.py"])
_key = hashlib.sha256(b"".join(path.read_bytes() for path in _sources)).hexdigest()[:16]
os.environ["NUMBA_CACHE_DIR"] = str(Path(tempfile.gettempdir()) / f"invcausal-kernels-{_key}")
os.environ["MPLBACKEND"] = "Agg"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def shared_data():
    """The folder of real data sets, which are not part of the project."""
    folder = Path(os.environ.get("INVCAUSAL_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are not here")
    return folder
