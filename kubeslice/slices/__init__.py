"""Changing slices: compare, write, read back and roll back."""
