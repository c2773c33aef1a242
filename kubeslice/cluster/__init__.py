"""`plan --cluster`: what new reservations would cost a cluster, and where the pods that lose room can go."""

from kubeslice.cluster.plan import ClusterPlan, plan_cluster, plan_for_cluster

__all__ = ["ClusterPlan", "plan_cluster", "plan_for_cluster"]
