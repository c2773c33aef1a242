"""Which files and flags describe this node, and what they ask for."""
