"""Text to plain values. Nothing here knows of the kubelet."""
