"""Async orchestration: the model's decisions, carried out on a live node."""
