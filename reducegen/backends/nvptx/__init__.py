"""NVIDIA: PTX through LLVM, and cubins through ptxas."""
