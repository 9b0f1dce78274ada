"""Finds the bugs that DistributedDataParallel would meet in the model."""
