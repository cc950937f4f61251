"""Replays a trace of pods on a fleet, through the real engine, under several configurations."""
