"""The hierarchy of queues, from `parent` or from Volcano's older annotations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from shared.gangs.roles import integer
from shared.model import names
from shared.model.amounts import Amounts, quantity
from shared.model.queue import DEFAULT, ROOT, Queue

MAX_DEPTH = 32


@dataclass(eq=False)
class Branch:
    """A queue in its place. Inner levels of an annotated hierarchy have no object."""

    spec: Queue
    weight: int = 1
    parent: "Branch | None" = None
    children: list["Branch"] = field(default_factory=list)
    guarantee: Amounts = field(default_factory=dict)  # the part that the cluster can honour
    problem: str = ""  # why it admits nothing
    warning: str = ""

    @property
    def name(self) -> str:
        return self.spec.name

    def upwards(self) -> Iterator["Branch"]:
        """Itself, and then its ancestors."""
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    def adopt(self, child: "Branch") -> None:
        child.parent = self
        self.children.append(child)


def build_tree(queues: Mapping[str, Queue], capacity: Amounts) -> dict[str, Branch]:
    """A queue with a problem hangs from the root, so that its running work keeps a share."""
    specs = {ROOT: Queue(name=ROOT), DEFAULT: Queue(name=DEFAULT), **queues}
    tree = {name: Branch(specs[name], specs[name].weight) for name in sorted(specs)}
    for branch in list(tree.values()):
        if branch.name == ROOT:
            continue
        try:
            _find_parent(tree, branch).adopt(branch)
        except ValueError as error:
            branch.problem = f"Queue {branch.name}: {error}"
            tree[ROOT].adopt(branch)
    _honour_guarantees(tree, capacity)
    return tree


def _find_parent(tree: dict[str, Branch], branch: Branch) -> Branch:
    spec = branch.spec
    if spec.problem:
        raise ValueError(spec.problem)
    if spec.parent in ("", ROOT):
        return _annotated_parent(tree, branch)
    chain = [spec.name]
    while spec.name != ROOT and spec.parent:
        chain.append(spec.parent)
        if spec.parent in chain[:-1]:
            raise ValueError(f"its parents form a cycle, {' > '.join(chain)}")
        if spec.parent not in tree:
            raise ValueError(f"its parent {spec.parent} does not exist")
        if len(chain) > MAX_DEPTH:
            raise ValueError(f"queues may be at most {MAX_DEPTH} levels deep")
        spec = tree[spec.parent].spec
    return tree[branch.spec.parent]


def _annotated_parent(tree: dict[str, Branch], branch: Branch) -> Branch:
    annotations = branch.spec.annotations
    if names.HIERARCHY not in annotations:
        return tree[ROOT]
    path = annotations[names.HIERARCHY].strip("/").split("/")
    texts = annotations.get(names.HIERARCHY_WEIGHTS, "").strip("/").split("/")
    weights = [weight for text in texts if (weight := integer(text)) and weight > 0]
    if not len(weights) == len(texts) == len(path) <= MAX_DEPTH:
        raise ValueError(
            f"{names.HIERARCHY_WEIGHTS} needs one positive weight for each level of "
            f"{names.HIERARCHY}, of which there may be {MAX_DEPTH}"
        )
    parent = tree[ROOT]
    for depth in range(1, len(path) - 1):
        name = "/".join(path[: depth + 1])
        if name not in tree:
            tree[name] = Branch(Queue(name=name), weights[depth])
            parent.adopt(tree[name])
        parent = tree[name]
    branch.weight = weights[-1]
    return parent


def _honour_guarantees(tree: dict[str, Branch], capacity: Amounts) -> None:
    """Guarantees above capacity would stop everyone, so the largest give way."""
    wishing = [branch for branch in tree.values() if branch.spec.guarantee and branch.parent]
    for resource in sorted({name for branch in wishing for name in branch.spec.guarantee}):
        available = capacity.get(resource, 0)
        asking = [branch for branch in wishing if branch.spec.guarantee.get(resource)]
        for branch in sorted(asking, key=lambda branch: branch.spec.guarantee[resource]):
            amount = branch.guarantee[resource] = branch.spec.guarantee[resource]
            if spoken_for(tree[ROOT], resource, {}) > available:
                del branch.guarantee[resource]
                branch.warning = (
                    f"its guarantee of {quantity(resource, amount)} {resource} is not kept: with "
                    f"the other queues' it is above the cluster's {quantity(resource, available)}"
                )


def spoken_for(branch: Branch, resource: str, used: Mapping[str, int]) -> int:
    """What the queue and those below it use, or have set aside by guarantees."""
    below = sum(spoken_for(child, resource, used) for child in branch.children)
    return max(branch.guarantee.get(resource, 0), used.get(branch.name, 0) + below)
