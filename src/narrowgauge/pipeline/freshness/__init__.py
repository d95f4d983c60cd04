"""What decides whether a stage reruns, beyond what DVC can see."""
