"""What both long-running programs need: logs, probes and metrics."""
