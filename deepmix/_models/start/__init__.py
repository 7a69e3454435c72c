"""Starting partitions of the rows, for fits and for the search."""
