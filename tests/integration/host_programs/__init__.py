"""Generated programs that compare each built-in loss with its replacement."""
