"""The runtimes that build engines and run graphs."""
