"""What each loss computes: one `LossSpec` for each, written on the IR. Nothing here imports MindSpore."""
