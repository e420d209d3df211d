"""The suggester: runs Experiments, and keeps their Suggestions and Trials."""
