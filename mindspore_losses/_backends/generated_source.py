"""The file that generated functions name as theirs, since MindSpore logs errors for a function without one."""
