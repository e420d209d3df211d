"""TrainingJobs, and the size of elastic jobs."""
