"""What runs inside a sandbox or a pod."""
