"""Whether pods fit, and where: the arithmetic that every decision about room shares."""
