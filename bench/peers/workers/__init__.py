"""The programs that answer tasks, each in a process of its own."""
