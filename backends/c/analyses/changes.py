"""Whether a load may be made at a later place than where it stands. For the passes before `fuse`."""

from __future__ import annotations

from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.traversal import with_places
from tilewright.backends.c.graph.values import Place


class Changes:
    def __init__(self, graph: Graph) -> None:
        self.places: dict[Memory, list[Place]] = {}  # of the writes to each root
        for statement, place, _ in with_places(graph.body):
            for write in statement.writes if isinstance(statement, Nest) else ():
                if write.root:
                    self.places.setdefault(write.root, []).append(place)

    def is_constant(self, load: Load) -> bool:
        return load.memory.root not in self.places

    def is_same_at(self, load: Load, place: Place) -> bool:
        """Whether it gives the same elements just before the statement at a place."""
        if self.is_constant(load):
            return True
        writes = self.places[load.memory.root]
        return load.place[:-1] == place[:-1] and not any(load.place <= write < place for write in writes)
