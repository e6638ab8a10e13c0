"""Reductions of segments and of bins, whose lengths only the device knows."""
