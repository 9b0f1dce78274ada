"""Records a forward pass: its calls, their tensors, and where in the code they are."""
