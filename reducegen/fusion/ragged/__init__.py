"""Sorts and reductions of groups of rows whose sizes only the device knows."""
