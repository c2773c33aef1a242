"""Start, limit and end the processes of containers, and read their exits."""
