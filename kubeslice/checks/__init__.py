"""`check`: whether the kubelet will start, what has drifted, and what is in danger. Nothing here writes."""
