"""PodMigrationJobs: which may start, and what each does next."""
