"""The descheduler's metrics."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.01, 0.05, 0.25, 1, 5, 30)

PLANS = Counter(
    "muster_defragment_plans", "Searches for moves: planned, obstructed or none.", ["outcome"]
)
PLAN_SECONDS = Histogram(
    "muster_defragment_plan_seconds", "Time taken by a search for moves.", buckets=_SECONDS
)
CYCLE_SECONDS = Histogram(
    "muster_descheduler_cycle_seconds", "Time taken by a cycle of the policy.", buckets=_SECONDS
)
PODS = Counter(
    "muster_descheduler_pods",
    "Pods that a plugin chose: evicted, migrating, refused or dry_run.",
    ["plugin", "outcome"],
)
MIGRATIONS_FINISHED = Counter(
    "muster_migrations_finished", "PodMigrationJobs that have ended.", ["phase", "reason"]
)
MIGRATIONS_ACTIVE = Gauge("muster_migrations_active", "PodMigrationJobs that have not ended.")
