"""One systemd, and the kernel under it."""
