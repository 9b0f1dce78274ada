"""One rule for each PyTorch call that a layer can stand for."""
