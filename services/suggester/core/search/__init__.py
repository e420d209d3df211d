"""The search algorithms. None keeps state: each answer follows from the history and a seed."""
