"""`install` and `uninstall`: the files that bring the slices back at every boot."""
