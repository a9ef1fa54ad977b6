"""What surrounds a diagram: its note, its legend and the lists of variables without edges."""

from collections.abc import Collection, Hashable, Mapping, Sequence

from invcausal._plotting.sketch import (
    Sketch,
    box,
    caption,
    curve,
    flow,
    node_box,
    node_label,
    stack,
)
from invcausal._plotting.style import EDGES, INK, MARKS, MUTED, NODES
from invcausal._plotting.text import Label, wrap

SAMPLE = 34.0
# The mean width of a character, as a share of the font size.
CHARACTER = 0.56


def headline(note: str, width: float) -> Sketch:
    """Sketch a graph's note."""
    if not note:
        return Sketch()
    return caption(Label(wrap(note, int(width / (11 * CHARACTER)), 8), 10, INK, bold=True))


def legend(kinds: Collection[str], width: float) -> Sketch:
    """Sketch a sample of each kind of edge, unless all are of the kind that needs no key."""
    if set(kinds) <= {"plain", "parent"}:
        return Sketch()
    entries = []
    for kind, style in EDGES.items():
        if kind in kinds and kind != "plain":
            label = Label(wrap(style.meaning, int((width - SAMPLE) / (8 * CHARACTER))), 8, INK)
            entry = Sketch(SAMPLE + 5 + label.width, label.height)
            entry.connect(curve([(0, entry.height / 2), (SAMPLE, entry.height / 2)], "x"), style)
            entry.write(label, SAMPLE + 5, entry.height / 2, "left")
            entries.append(entry)
    return flow(entries, width, 12)


def mark_legend(width: float) -> Sketch:
    """Sketch each mark of a partial ancestral graph, at a node."""
    entries = []
    for mark, meaning in MARKS.items():
        label, node = Label(meaning, 8, INK), box(Label(" ", 6, INK), NODES["parent"], (11, 11))
        entry = Sketch(38 + label.width, node.height)
        entry.connect(curve([(0, 5.5), (22, 5.5)], "x"), EDGES["plain"], ("none", mark))
        entry.paste(node, 22, 0)
        entry.write(label, 38, 5.5, "left")
        entries.append(entry)
    return flow(entries, width, 12)


def listing(
    title: str,
    names: Sequence[Hashable],
    role: str,
    width: float,
    limit: int,
    below: Mapping[Hashable, Label] | None = None,
) -> Sketch:
    """Sketch the first `limit` names quietly under a title, and count the rest."""
    if not names:
        return Sketch()
    style, below = NODES[role], below or {}
    chips = [
        node_box(node_label(name, style, 36, 3), below.get(name), style) for name in names[:limit]
    ]
    if 0 < limit < len(names):
        chips.append(caption(Label(f"and {len(names) - limit:,} more", style.size, MUTED)))
    count = f"{len(names):,}" if limit else f"{len(names):,}, not shown"
    heading = caption(Label(f"{title} ({count})", style.size, MUTED, bold=limit > 0))
    return stack([heading, flow(chips, width, 3)], 4)


def neighbours(adjacent: Mapping[Hashable, Sequence[Hashable]], width: float) -> Sketch:
    """Sketch a line for each context, in place of edges that would hide the others."""
    if not adjacent:
        return Sketch()
    style, table = NODES["context"], Sketch()
    chips = [box(node_label(context, style, 30, 2), style) for context in adjacent]
    indent = max(chip.width for chip in chips) + 6
    for chip, names in zip(chips, adjacent.values(), strict=True):
        text = wrap(
            ", ".join(map(str, names)) or "none", int((width + 60 - indent) / (8 * CHARACTER))
        )
        label = Label(text, 8, INK)
        middle = table.height + max(chip.height, label.height) / 2
        table.paste(chip, indent - 6 - chip.width, middle - chip.height / 2)
        table.write(label, indent, middle, "left")
        table.width, table.height = (
            max(table.width, indent + label.width),
            2 * middle - table.height + 3,
        )
    return stack([caption(Label("The contexts' edges", 8, MUTED, bold=True)), table], 4)
