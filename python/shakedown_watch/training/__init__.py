"""What a rank computes: its steps, its tensors and its collectives."""
