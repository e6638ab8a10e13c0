"""Runs compiled kernels: checks a call's arguments, and hands them to a device."""
