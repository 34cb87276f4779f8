"""Batch work as thin layers on nodes: events, workflows and schedules."""
