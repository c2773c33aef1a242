"""The kubelet's settings: read, merge, check and write them."""
