"""Transport between documents, and the search for the nearest ones."""
