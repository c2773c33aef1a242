"""With this folder on PYTHONPATH, kubeslice runs on dbus-next although dbus-fast is installed."""

raise ImportError("dbus-fast is hidden")
