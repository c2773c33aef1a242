"""Whether the daemons are protected, and the commands that fixes recommend."""
