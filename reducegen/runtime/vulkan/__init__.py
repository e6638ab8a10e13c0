"""Runs SPIR-V through a Vulkan 1.3 driver, with the `vulkan` package."""
