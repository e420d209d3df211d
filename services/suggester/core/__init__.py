"""What the suggester decides, apart from any I/O."""
