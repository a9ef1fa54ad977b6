"""Draw the README's picture: python -m benchmarks.picture DATA_FOLDER docs/tunnel.png"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx

from benchmarks.shifts import METHODS, light_tunnel
from invcausal import draw
from invcausal.simulate import score

TITLES = {
    "discover": "invcausal.discover",
    "t-tests, targets": "t-tests, told what each experiment acts on",
    "UT-IGSP": "UT-IGSP",
}


def main(folder: Path, output: Path) -> None:
    study = light_tunnel(folder)
    figure, axes = plt.subplot_mosaic(
        [["discover", "UT-IGSP"], ["t-tests, targets", "UT-IGSP"]],
        figsize=(15, 6),
        width_ratios=(1.15, 1),
        layout="constrained",
    )
    for method, title in TITLES.items():
        edges = nx.DiGraph(list(METHODS[method](study).edges))
        edges.add_nodes_from(study.truth)
        result = score(edges, study.truth)
        draw(edges, truth=study.truth, ax=axes[method])
        axes[method].set_title(f"{title}: {len(result.found)} true, {len(result.false)} false")
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
