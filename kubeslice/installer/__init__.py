"""`install` and `uninstall`: look at the node, work out the result, check it, and write it."""
