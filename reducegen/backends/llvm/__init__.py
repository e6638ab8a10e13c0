"""What the NVIDIA and AMD back ends share: LLVM IR as text, and LLVM itself."""
