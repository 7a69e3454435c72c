"""What the demo shares with the command. It is not public."""

from deepmix._cli._arguments import Parser, positive
from deepmix._cli._files import check_outputs, pictures
from deepmix._cli._shell import printable, run, say
