"""Random histories of a node, with the installer's promises checked after each step.

python -m tests.installer.histories FIRST LAST   plays the histories with these seeds, and prints each failure
"""
