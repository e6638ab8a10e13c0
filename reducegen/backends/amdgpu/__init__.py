"""AMD: assembly and objects through LLVM, and code objects through lld."""
