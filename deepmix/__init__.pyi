from . import patches as patches
from . import restore as restore
from . import transport as transport
from ._saving._files import load as load
from ._saving._files import save as save
from .clusters import BootstrapResult as BootstrapResult
from .clusters import LikelihoodRatioResult as LikelihoodRatioResult
from .clusters import MixtureClustering as MixtureClustering
from .clusters import bootstrap as bootstrap
from .clusters import likelihood_ratio_test as likelihood_ratio_test
from .drift import DriftResult as DriftResult
from .drift import drift_test as drift_test
from .mixture import BayesianGaussianMixture as BayesianGaussianMixture
from .mixture import ColumnDistribution as ColumnDistribution
from .mixture import DeepGaussianMixture as DeepGaussianMixture
from .mixture import FactorMixture as FactorMixture
from .mixture import GaussianMixture as GaussianMixture
from .mixture import StudentMixture as StudentMixture
from .mixture import Summary as Summary
from .selection import MixtureClassifier as MixtureClassifier
from .selection import MixtureOutlierDetector as MixtureOutlierDetector
from .selection import MixtureSearch as MixtureSearch
from .tables import CategoryDistribution as CategoryDistribution
from .tables import TableMixture as TableMixture

__version__: str
