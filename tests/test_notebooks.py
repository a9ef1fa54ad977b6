"""Each notebook runs in a kernel without a warning, and tells the story that its text does."""

import gzip
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
STORIES = {
    "first_run": """
assert set() < set(result.parents) <= set(data.parents)
assert broken.diagnose().environment == 3
""",
    "college_distance": """
assert (result.parents, result.likely_parents) == (("score", "fcollege"),) * 2
assert rejected.model_rejected and rejected.diagnose().kind == "level"
assert "autocorrelation" in rejected.diagnose().summary()
""",
    "colored_mnist": """
assert accuracy.test.iloc[0] < 0.2 and accuracy.iloc[1:].min(axis=None) > 0.55
assert accuracy.iloc[2].mean() > accuracy.iloc[1].mean()
""",
    "light_tunnel": """
assert len(outcome.found) >= 27 and not outcome.false
assert all(cause in leds for cause, _ in outcome.missed) and len(truth.edges) == 39
assert result.model_rejected and result.likely_parents == ("red", "green", "blue")
""",
    "panel_and_survival": """
assert growth.parents == ("Feed",) and careless.model_rejected
assert relapse.parents == ("histol",) and 4 < low < high < 6.5
""",
    "three_methods": """
false, recall = (table.pivot(index="scenario", columns="method", values=v).loc[list(scenarios)]
                 for v in ("false_parent_rate", "recall"))
assert not table.failed.any() and false.ICP.max() < 0.1 and false.IRM.iloc[1] > 0.8
assert recall.iloc[0].min() > 0.8 and recall.ICP.iloc[2:5].max() < 0.1
assert recall.JCI.iloc[3] > 0.9 and recall.JCI.iloc[4] > 0.4 and recall.JCI.iloc[5] < 0.1
""",
    "trial_to_mediation": """
assert result.changed == {"small": ("kindergarten",)}
mediated, direct = result.to_frame()["contribution"]
assert 0.55 < mediated / (mediated + direct) < 0.75
assert trial.to_frame().query("identified and total_low > 0")["cause"].tolist() == ["class"] * 2
""",
    "fault_to_origin": """
assert result.changed == cost.changed == {"incident": ("stock",)}
first = cost.to_frame().iloc[0]
assert first["contribution_low"] < 60 < first["contribution_high"]
""",
    "prediction_under_shift": """
assert models["invariant subset"].subset_ == ("dose", "symptom")
assert adapted.subset_ == ("dose", "marker")
""",
}


@pytest.fixture
def published_tunnel(shared_data, tmp_path):
    """A folder with a file for each experiment, as the authors publish them."""
    for name, rows in pd.read_csv(shared_data / "light_tunnel.csv.gz").groupby("env"):
        rows.drop(columns="env").to_csv(tmp_path / f"uniform_{name}.csv", index=False)
    return tmp_path


@pytest.fixture
def published_digits(shared_data, tmp_path):
    """MNIST's two files, with the pixels that the task keeps, and blank headers."""
    pytest.importorskip("torch", reason="install the torch extra")
    images, labels = np.load(shared_data / "mnist_14x14.npz").values()
    images = images.repeat(2, axis=1).repeat(2, axis=2)
    for name, header, values in [("images-idx3", 16, images), ("labels-idx1", 8, labels)]:
        raw = bytes(header) + values.astype(np.uint8).tobytes()
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(raw, 0))
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, monkeypatch, request):
    if files := {"light_tunnel": "tunnel", "colored_mnist": "digits"}.get(path.stem):
        monkeypatch.setenv("INVCAUSAL_DATA", str(request.getfixturevalue(f"published_{files}")))
    notebook = nbformat.read(path, 4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    notebook.cells.append(nbformat.v4.new_code_cell(STORIES[path.stem]))
    monkeypatch.delenv("MPLBACKEND")
    NotebookClient(notebook, resources={"metadata": {"path": ROOT}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    errors = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert [line for line in errors.splitlines() if "is compiling" not in line] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
