"""Exact transport: a network simplex under column generation, sorting, and a linear program."""
