"""What a pod gets by a write of its own before its Binding."""
