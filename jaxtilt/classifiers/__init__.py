"""Any model, seen from outside: its logits, its layers and their inputs."""
