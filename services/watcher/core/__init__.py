"""What the watcher knows and when it tells, without any I/O."""
