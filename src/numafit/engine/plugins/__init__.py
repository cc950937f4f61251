"""The configuration, and the plugins that rank sites."""
