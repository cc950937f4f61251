"""Who must go so that a gang fits."""
