"""The small typed records that stand for Kubernetes objects inside Muster."""
