"""Finds the groups of calls that together compute what one layer does, and joins them."""
