"""The node's kubelet and runtimes, as their units, files and processes show them."""
