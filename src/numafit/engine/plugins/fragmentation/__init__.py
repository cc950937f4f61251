"""What a placement costs the kinds of pod that the cluster has."""
