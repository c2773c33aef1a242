"""The pod API behind `Node`."""
