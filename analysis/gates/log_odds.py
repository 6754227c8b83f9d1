"""The backbone's rows for classes that the study does not have speak for "something else"."""

from dataclasses import dataclass

from ..core.arrays import Floats, logsumexp
from ..core.nodes import AddNode, across
from ..heads.linear import LinearHead
from .base import Gate, Method, Need


@dataclass(frozen=True)
class LogOdds(Gate):
    """logsumexp(unused / softening) - logsumexp(used / softening).

    Softening lets several rows count, such as all the cats, where none fits well alone.
    """

    unused: LinearHead
    used: LinearHead
    softening: float = 1.0

    def apply(self, x: Floats) -> Floats:
        unused, used = (head.apply(x) / self.softening for head in (self.unused, self.used))
        return logsumexp(unused) - logsumexp(used)

    def nodes(self, add: AddNode, x: str) -> str:
        sides = (add("Div", h.nodes(add, x), self.softening) for h in (self.unused, self.used))
        return add("Sub", *(across(add, "LogSumExp", side) for side in sides))


METHOD = Method(
    "Unused-row log-odds", lambda given: LogOdds(given.unused, given.own), (Need.UNUSED_OUTPUTS,)
)
