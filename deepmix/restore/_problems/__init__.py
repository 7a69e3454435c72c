"""The three kinds of observation that the one solver takes."""
