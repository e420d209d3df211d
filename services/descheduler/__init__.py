"""Decides which running work should move, and carries out PodMigrationJobs."""
