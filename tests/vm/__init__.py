"""Tests that need a real kernel, PID 1 or kubelet, and the QEMU guests that they run in."""
