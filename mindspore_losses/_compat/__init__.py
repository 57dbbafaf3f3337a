"""Every use of a private part of MindSpore. If one is missing, losses run as plain composed graphs."""
