"""Text to model: kubelet files, drop-ins, flags, wrappers and Pod manifests."""
