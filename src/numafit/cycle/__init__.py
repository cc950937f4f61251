"""The queue and the scheduling cycle that the planner and the live scheduler share."""
