"""What other packages may use of `deepmix.tables`. It is not public."""

from deepmix.tables._coded import Coded
from deepmix.tables._input import Input, read_input
from deepmix.tables._mixture import fit_coded, numbers_of, settle, table_mixture_of
from deepmix.tables._schema import Schema, kinds_in
