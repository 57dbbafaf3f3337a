"""The typed IR in which every loss is written, and the passes over it. Nothing here imports MindSpore."""
