"""Find and classify documents by the Word Mover's Distance, though they share no word.

The vectors are made up: words of like meaning get like vectors, as trained ones would.
"""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from deepmix.transport import WMDNeighbors, rwmd, wcd, wmd

synonyms = {
    "sport": ["team side squad", "wins beats defeats", "match game final", "coach manager trainer"],
    "food": ["chef cook baker", "roasts grills bakes", "dinner supper meal", "oven stove grill"],
    "weather": [
        "storm gale tempest",
        "floods soaks drenches",
        "coast shore beach",
        "rain hail sleet",
    ],
}
random = np.random.default_rng(0)
vectors = {}
for groups in synonyms.values():
    topic = random.normal(size=20)
    for group in groups:
        meaning = topic + 0.7 * random.normal(size=20)
        vectors |= {word: meaning + 0.2 * random.normal(size=20) for word in group.split()}

labelled = {
    "the team wins the match": "sport",
    "the coach of the side": "sport",
    "the chef roasts a dinner": "food",
    "a cook at the oven": "food",
    "the storm floods the coast": "weather",
    "rain on the shore": "weather",
}
docs = list(labelled)
queries = ["our squad defeats them in the final", "a baker and her stove", "sleet soaks the beach"]

search = WMDNeighbors(vectors, n_neighbors=2)
classifier = make_pipeline(search, KNeighborsClassifier(2, metric="precomputed"))
topics = classifier.fit(docs, list(labelled.values())).predict(queries)
for query, topic, indices in zip(queries, topics, search.kneighbors(queries)[1], strict=True):
    print(f"{query} [{topic}]")
    for index in indices:
        distances = (f"{f.__name__} {f(query, docs[index], vectors):.2f}" for f in (wmd, rwmd, wcd))
        print(f"    {docs[index]:28}", ", ".join(distances))
