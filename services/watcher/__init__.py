"""The only list and watch of Kubernetes: turns objects into records, and publishes the changes."""
