"""The command line: a command a file. Each imports the library only when it runs."""
