"""The layers of the workload while they are gathered, and the tensors that they hold."""
