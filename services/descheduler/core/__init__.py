"""The descheduler's decisions: state and time in, actions with reasons out."""
