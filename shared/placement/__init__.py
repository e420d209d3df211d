"""Whether pods fit, and where: the arithmetic that every decision about room shares.

A `Cluster` keeps free room, and a `Demand` asks for some. Start at `fitting`, which goes through:

1. `selecting`: which of the gang's pods to place.
2. `problem`: those pods in `cohorts` of like pods, with the nodes that `filters` and `interpod`
   leave them and the domains that `network.reach` allows.
3. `counting` for one cohort; else `searching`, which tries domains with `packing`, or with
   `sequencing` where one pod's node limits another's.
4. `explaining`, if they do not fit.
"""

from shared.placement.checking import eligible, enclosures, violation
from shared.placement.cluster import Cluster
from shared.placement.demand import Cause, Demand, Misfit, Placement, subgroup_of
from shared.placement.fitting import fit, fits, place
from shared.placement.interpod import is_sociable
from shared.placement.network.outline import ROOT, Domain, Flaw
from shared.placement.network.ranking import rank
from shared.placement.network.tree import Tree, build_tree
from shared.placement.selecting import needed_pods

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
    "needed_pods",
    "place",
    "rank",
    "subgroup_of",
    "violation",
]
