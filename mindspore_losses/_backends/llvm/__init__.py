"""LLVM IR emitters for any target and vector width, shared by the CPU and CUDA back ends."""
