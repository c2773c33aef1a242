"""/proc, /sys and cgroupfs."""
