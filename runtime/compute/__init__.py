"""The stages from a frame to its result, on the CPU and the GPU, and the back ends."""
