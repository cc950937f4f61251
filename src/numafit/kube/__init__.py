"""The Kubernetes API client. Objects are plain dicts."""
