"""The D-Bus client for systemd."""
