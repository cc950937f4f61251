"""Plans for a cluster that loses or gains nodes."""
