"""Whether pods fit, and where: the arithmetic that every decision about room shares."""

from shared.placement.checking import eligible, enclosures, violation
from shared.placement.cluster import Cluster
from shared.placement.demand import Cause, Demand, Misfit, Placement, subgroup_of
from shared.placement.fitting import fit, fits, place
from shared.placement.interpod import is_sociable
from shared.placement.network.outline import ROOT, Domain, Flaw
from shared.placement.network.ranking import rank
from shared.placement.network.tree import Tree, build_tree

__all__ = [
    "ROOT",
    "Cause",
    "Cluster",
    "Demand",
    "Domain",
    "Flaw",
    "Misfit",
    "Placement",
    "Tree",
    "build_tree",
    "eligible",
    "enclosures",
    "fit",
    "fits",
    "is_sociable",
    "place",
    "rank",
    "subgroup_of",
    "violation",
]
