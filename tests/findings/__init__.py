"""Each finding code is provoked here, once for each of its severities. No test looks at a message."""
