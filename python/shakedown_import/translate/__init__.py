"""Applies the rules to a trace, and writes the workload with what it leaves out."""
