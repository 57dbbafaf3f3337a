"""The ways to run a graph of the IR: generated CUDA and CPU kernels, MindSpore's loss kernels, and ordinary ops."""
