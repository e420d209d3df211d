"""The autoscaler's decisions: state and time in, changes to objects out."""
