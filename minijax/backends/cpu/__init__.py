"""The CPU back end: vector loops, matrix products, threads, and one native call for a program."""
