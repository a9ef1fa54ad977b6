import json
from pathlib import Path

import matplotlib.pyplot as plt


def test_the_first_run_tells_the_story_that_its_text_does():
    notebook = json.loads(
        (Path(__file__).parent.parent / "notebooks" / "first_run.ipynb").read_text()
    )
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    plt.close("all")
    assert set() < set(names["result"].parents) <= set(names["data"].parents)
    assert names["broken"].diagnose().environment == 3
