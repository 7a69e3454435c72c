"""Tables as people have them: categories, counts, dates, piles and skew."""

from deepmix.tables._distributions import CategoryDistribution
from deepmix.tables._mixture import TableMixture

__all__ = ["CategoryDistribution", "TableMixture"]
