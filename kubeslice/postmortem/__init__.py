"""`incidents`: what went wrong on this node, and who did it, from the journal alone."""
