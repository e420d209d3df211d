"""Pods' requests in the columns of the cluster's arrays, to narrow a search down quickly."""

import numpy as np
from numpy.typing import NDArray

from shared.model.amounts import PODS
from shared.model.pod import Pod
from shared.placement import Cluster

Amounts = NDArray[np.int64]  # one entry a resource, or one row of them a node

_UNLIMITED = np.iinfo(np.int32).max


def size_of(cluster: Cluster, pod: Pod) -> Amounts:
    size = np.zeros(cluster.free.shape[1], np.int64)
    for resource, amount in (*pod.shape.requests.items(), (PODS, 1)):
        if resource in cluster.column:
            size[cluster.column[resource]] = amount
    return size


def seats_in(room: Amounts, size: Amounts) -> NDArray[np.int64]:
    """How many pods of a size each node's room holds."""
    seats = np.full(len(room), _UNLIMITED, np.int64)
    for column in np.flatnonzero(size):
        np.minimum(seats, room[:, column] // size[column], out=seats)
    return np.maximum(seats, 0)
