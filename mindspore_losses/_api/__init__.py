"""What the public classes and functions share."""
