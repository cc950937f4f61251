"""Pictures for people: one view of a machine, drawn for a terminal or as SVG."""
