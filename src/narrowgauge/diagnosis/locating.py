"""The fewest nodes whose engine still parts from their graph.

A tensor that becomes an output no longer fuses, which may hide a fault. So only a part that shows
the fault proves anything; one that does not merely steers the search.
"""

from collections.abc import Collection, Sequence
from math import ceil

from narrowgauge.diagnosis.parts import Cutter
from narrowgauge.diagnosis.trials import Trials

# At how many places one build is watched. Each takes memory, and may hide a fault.
_WATCHED = 16


def nodes_text(nodes: Sequence[str]) -> str:
    if len(nodes) > 4:
        return f"the {len(nodes)} nodes from {nodes[0]!r} to {nodes[-1]!r}"
    return f"the node{'s' * (len(nodes) > 1)} {', '.join(map(repr, nodes))}"


class _Locator:
    def __init__(self, cutter: Cutter, trials: Trials) -> None:
        self._cutter = cutter
        self._trials = trials
        self._order = cutter.order
        # These are counts of nodes from the graph's start.
        self._sound = {0}  # after which nothing was seen to be wrong
        self._unbuilt: set[int] = set()
        self._first_wrong = len(self._order)
        self._showing = len(self._order)  # the shortest part that showed the fault

    def _shows(self, count: int, title: str, watched: Collection[str] = ()) -> bool | None:
        """Whether the first so many nodes show the fault, or `None` if they do not build."""
        wrong = self._trials.wrong_nodes(self._cutter.part(self._order[:count], watched), title)
        if wrong:
            self._first_wrong = min(self._first_wrong, 1 + min(map(self._order.index, wrong)))
            self._showing = count
        return None if wrong is None else bool(wrong)

    def survey(self) -> None:
        """One build narrows the search as four halvings would, unless it hides the fault."""
        total = len(self._order)
        stride = ceil(total / _WATCHED)
        watched: set[str] = set()
        for start in (stride, stride // 2) if stride > 2 else ():
            counts = range(start, total, stride)
            ends = {name for count in counts for name in self._cutter.ends(self._order[:count])}
            watched = ends - watched  # since one of the first try's hid the fault
            if self._shows(total, f"all nodes, with {len(watched)} of them watched", watched):
                self._sound.update(counts)
                return

    def bisect(self) -> None:
        while True:
            last_sound = max(each for each in self._sound if each < self._first_wrong)
            counts = [n for n in range(last_sound + 1, self._first_wrong) if n not in self._unbuilt]
            if not counts:
                return
            count = counts[len(counts) // 2]
            shows = self._shows(count, f"the first {count} of {len(self._order)} nodes")
            if shows is None:
                self._unbuilt.add(count)
            elif not shows:
                self._sound.add(count)

    def shrink(self) -> list[str] | None:
        """Take in nodes from the first wrong one backwards, until they show the fault alone."""
        leading = self._cutter.ancestors(self._order[self._first_wrong - 1])
        backwards = reversed(self._order[: self._showing])
        nearest = sorted(backwards, key=lambda name: name not in leading)

        def taken(count: int) -> list[str]:
            return sorted(nearest[:count], key=self._order.index)

        def is_enough(count: int) -> bool:
            nodes = taken(count)
            title = f"{nodes_text(nodes)} alone"
            return bool(self._trials.wrong_nodes(self._cutter.part(nodes), title))

        too_few, enough = 0, 1
        while not is_enough(enough):
            if enough == len(nearest):
                return None
            too_few, enough = enough, min(2 * enough, len(nearest))
        while (middle := (too_few + enough) // 2) > too_few:
            too_few, enough = (too_few, middle) if is_enough(middle) else (middle, enough)
        return taken(enough)


def locate(cutter: Cutter, trials: Trials) -> list[str] | None:
    """The nodes of the graph's first fault, in their order, or `None` if no part shows it."""
    locator = _Locator(cutter, trials)
    locator.survey()
    locator.bisect()
    return locator.shrink()
