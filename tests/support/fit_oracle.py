"""Kubernetes' fit rules for one pod, and exhaustive search on top. Slow, plain, and independent."""

import itertools
from collections import Counter

from msgspec.structs import replace

from shared.gangs import roles


def admits(nodes, running, pod, node):
    here = [other for other in running if other.node == node.name]
    return (
        _selects(pod, node)
        and _tolerates(pod, node)
        and not node.cordoned
        and len(here) < node.allocatable.get("pods", 0)
        and all(
            amount + sum(other.shape.requests.get(resource, 0) for other in here)
            <= node.allocatable.get(resource, 0)
            for resource, amount in pod.shape.requests.items()
        )
        and not any(set(pod.shape.host_ports) & set(other.shape.host_ports) for other in here)
        and not any(
            _means(term, one, two) and _together(nodes, term, node, other)
            for other in running
            for one, two in ((pod, other), (other, pod))
            for term in one.shape.anti_affinity
        )
        and _attracted(nodes, running, pod, node)
        and all(_even(nodes, running, pod, node, spread) for spread in _required_spread(pod))
    )


def _selects(pod, node):
    terms = pod.shape.node_affinity
    return pod.shape.node_selector.items() <= node.labels.items() and (
        terms is None or any(term.matches(node.name, node.labels) for term in terms)
    )


def _tolerates(pod, node):
    return all(
        taint.effect == "PreferNoSchedule" or any(t.tolerates(taint) for t in pod.shape.tolerations)
        for taint in node.taints
    )


def _means(term, owner, pod):
    in_namespace = pod.namespace in (term.namespaces or (owner.namespace,))
    return in_namespace and term.selector.matches(pod.labels)


def _together(nodes, term, node, other):
    value = node.labels.get(term.topology_key)
    return value is not None and nodes[other.node].labels.get(term.topology_key) == value


def _attracted(nodes, running, pod, node):
    terms = pod.shape.affinity
    if any(term.topology_key not in node.labels for term in terms):
        return False
    wanted = [other for other in running if all(_means(term, pod, other) for term in terms)]
    if all(any(_together(nodes, term, node, other) for other in wanted) for term in terms):
        return True
    counted = any(t.topology_key in nodes[other.node].labels for other in wanted for t in terms)
    return not counted and all(_means(term, pod, pod) for term in terms)


def _required_spread(pod):
    return [spread for spread in pod.shape.spread if spread.required]


def _even(nodes, running, pod, node, spread):
    key = spread.topology_key
    counted = {
        name: each.labels[key]
        for name, each in nodes.items()
        if all(other.topology_key in each.labels for other in _required_spread(pod))
        and (_selects(pod, each) or not spread.honours_affinity)
        and (_tolerates(pod, each) or not spread.honours_taints)
    }
    if key not in node.labels:
        return False
    counts = Counter(dict.fromkeys(counted.values(), 0))
    counts.update(
        counted[other.node]
        for other in running
        if other.node in counted
        and other.namespace == pod.namespace
        and not other.terminating
        and spread.selector.matches(other.labels)
    )
    lowest = min(counts.values()) if len(counts) >= spread.min_domains else 0
    itself = spread.selector.matches(pod.labels)
    return counts[node.labels[key]] + itself - lowest <= spread.max_skew


def arrangements(nodes, running, pods, among=None):
    """Every way to bind all the pods, one after another in some order, as {uid: node}."""
    any_order = not any(pod.shape.affinity or pod.shape.spread for pod in pods)
    seen = set()

    def extend(placed):
        if (key := frozenset((pod.uid, pod.node) for pod in placed)) in seen:
            return
        seen.add(key)
        left = [pod for pod in pods if pod.uid not in dict(key)]
        if not left:
            yield dict(key)
        for pod in left[:1] if any_order else left:
            for name in nodes if among is None else among:
                if admits(nodes, running + placed, pod, nodes[name]):
                    yield from extend([*placed, replace(pod, node=name)])

    return extend([])


def meets(demand, pods):
    """Whether these pods are enough for the demand, subgroups aside."""
    return (
        len(pods) >= demand.count
        and all(leader in pods for leader in demand.pods[: demand.leaders])
        and not Counter(demand.role_counts) - Counter(map(roles.role, pods))
    )


def could_start(nodes, running, demand):
    needed = Counter(demand.role_counts) | Counter(map(roles.role, demand.pods[: demand.leaders]))
    return any(
        next(arrangements(nodes, running, pods), None)
        for pods in itertools.combinations(demand.pods, max(demand.count, needed.total()))
        if meets(demand, pods)
    )


def closeness(nodes, levels, chosen):
    """(tier of the lowest common domain, racks used) for nodes labelled at every level."""
    paths = {tuple(nodes[name].labels[level] for level in levels) for name in chosen}
    shared = max(n for n in range(len(levels) + 1) if len({path[:n] for path in paths}) == 1)
    return len(levels) - shared + 1, len(paths)


def best_closeness(nodes, levels, running, pods):
    """The least `closeness` of any arrangement, found by trying every set of racks."""
    racks = {}
    for name, node in nodes.items():
        racks.setdefault(tuple(node.labels[level] for level in levels), []).append(name)
    unions = [
        [name for rack in chosen for name in rack]
        for size in range(1, min(len(racks), len(pods)) + 1)
        for chosen in itertools.combinations(racks.values(), size)
    ]
    for among in sorted(unions, key=lambda among: closeness(nodes, levels, among)):
        if _packs(nodes, running, pods, among):
            return closeness(nodes, levels, among)
    return None


def _packs(nodes, running, pods, among):
    """By GPUs alone: every reachable multiset of free amounts, pod after pod."""
    gpu = "nvidia.com/gpu"
    used = Counter()
    for pod in running:
        used[pod.node] += pod.shape.requests.get(gpu, 0)
    states = {tuple(nodes[name].allocatable.get(gpu, 0) - used[name] for name in among)}
    for size in sorted((pod.shape.requests[gpu] for pod in pods), reverse=True):
        states = {
            tuple(sorted((*free[:at], free[at] - size, *free[at + 1 :])))
            for free in states
            for at in range(len(free))
            if free[at] >= size
        }
    return bool(states)
