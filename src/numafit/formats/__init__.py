"""Translators between manifests, other systems' objects and the model."""
