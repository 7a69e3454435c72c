"""What the demo shares with the command. It is not public."""

from deepmix._cli._shell import Parser, check_outputs, pictures, positive, printable, run, say

__all__ = ["Parser", "check_outputs", "pictures", "positive", "printable", "run", "say"]
