"""Finds the cheapest moves that let a waiting gang start."""

from services.descheduler.core.defragment.planner import Planner

__all__ = ["Planner"]
