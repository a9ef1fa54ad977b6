"""Drawing a graph with matplotlib."""

from typing import Any

from matplotlib.axes import Axes

from invcausal._plotting.marks import edge_kinds, graph_of, parent_kinds
from invcausal._plotting.network import sketch_network
from invcausal._plotting.parents import sketch_parents
from invcausal._plotting.sketch import MARGIN, new_figure, room_in
from invcausal._report.graphs import is_parent_graph


def draw(graph_or_result: Any, *, truth: Any = None, ax: Axes | None = None) -> Axes:
    """Draw a result's parent graph, or any directed graph.

    A parent graph shows the target, its parents with their intervals, likely parents with dashed
    edges, and a list of the other variables. Any other graph is drawn in layers. One from
    `discover` also shows each edge's coefficient and probability, the environments that changed
    each node, and the associated pairs, as far as there is room.

    Parameters
    ----------
    graph_or_result : networkx.DiGraph, or an object with one as ``.graph``
        What to draw. It is not modified.
    truth : networkx.DiGraph, an object with one as ``.graph``, or iterable of names, optional
        The true graph, or the target's true parents. Edges are then marked as found, false or
        missed. Nodes of a true graph that have ``hidden=True`` are left out of the comparison.
    ax : matplotlib.axes.Axes, optional
        Where to draw; the picture shrinks to fit. By default, a new figure of the picture's size.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If `truth` names a variable that the graph lacks, or a general graph has over 1,000 edges.

    See Also
    --------
    ICPResult.plot : The parent graph beside each variable's interval.
    discover, jci : Whole graphs to draw.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import networkx as nx
    >>> found = nx.DiGraph([("rain", "mud")])
    >>> ax = draw(found, truth=nx.DiGraph([("rain", "mud")]))
    >>> [text.get_text() for text in ax.texts]
    ['rain', 'mud', 'found']
    >>> plt.close(ax.figure)
    """
    graph = graph_of(graph_or_result)
    if graph is None:
        raise TypeError(
            "draw needs a networkx.DiGraph or a result with a .graph, "
            f"not a {type(graph_or_result).__name__}."
        )
    if is_parent_graph(graph):
        room = None if ax is None else room_in(ax)
        sketch = sketch_parents(graph, parent_kinds(graph, truth), room)
    else:
        sketch = sketch_network(graph, edge_kinds(graph, truth))
    if ax is None:
        figure = new_figure(sketch.width + 2 * MARGIN, sketch.height + 2 * MARGIN)
        ax = figure.add_axes((0, 0, 1, 1))
    sketch.render(ax)
    return ax
