"""Measuring what the node and its pods use."""
