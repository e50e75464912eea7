"""The peers, each with one setting for all data sets. No hierlib here, so PECOS can have its own environment.

python benchmarks/peers.py PEER DATA_SET OUT.npz    trains, and saves the top 5 and confidence for test.csv
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

TOP_K = 5
FASTTEXT = {
    "fasttext-pieces": {"lr": 1.0, "epoch": 50, "wordNgrams": 2, "minn": 3, "maxn": 5},
    "fasttext-words": {"lr": 0.7, "epoch": 25},
}
PEERS = ("svm", "pecos", *FASTTEXT)
LABEL = "__label__"


def read_text_table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def read_training_set(directory):
    """Return texts, label indices and codes. Like hierlib, a peer also gets each leaf's title."""
    tree = read_text_table(directory / "taxonomy.csv")
    titled_leaves = tree[tree["title"].ne("") & ~tree["code"].isin(tree["parent"])]
    rows = pd.concat([read_text_table(directory / "train.csv"), titled_leaves.assign(text=titled_leaves["title"])])
    rows = rows.sample(frac=1, random_state=0)
    labels, codes = pd.factorize(rows["code"], sort=True)
    return rows["text"].tolist(), labels, np.asarray(codes, str)


def normalise_for_fasttext(texts):
    return [re.sub(r"[\W_]+", " ", text.lower()).strip() or "_" for text in texts]


def train_fasttext(peer, texts, labels):
    import fasttext

    with tempfile.TemporaryDirectory() as temporary_directory:
        lines = (f"{LABEL}{label} {text}\n" for label, text in zip(labels, normalise_for_fasttext(texts), strict=True))
        Path(temporary_directory, "rows").write_text("".join(lines), encoding="utf-8")
        return fasttext.train_supervised(
            f"{temporary_directory}/rows", dim=100, bucket=500_000, thread=1, verbose=0, **FASTTEXT[peer]
        )


def fit_tfidf(texts):
    """Return a function from texts to their features."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import normalize

    views = [{"ngram_range": (1, 2)}, {"ngram_range": (3, 5), "analyzer": "char_wb", "min_df": 2}]
    fitted = [TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **view).fit(texts) for view in views]
    return lambda rows: normalize(hstack([view.transform(rows) for view in fitted], "csr")).sorted_indices()


def train_linear_peer(peer, texts, labels):
    """Return a function from texts to their scores [rows, codes]."""
    compute_features = fit_tfidf(texts)
    x = compute_features(texts)
    if peer == "svm":
        from sklearn.svm import LinearSVC

        svm = LinearSVC(tol=1e-2).fit(x, labels)
        weights = np.ascontiguousarray(svm.coef_.T, np.float32)  # `decision_function` would copy them in each call.
        return lambda rows: compute_features(rows) @ weights + svm.intercept_
    from pecos.xmc import Indexer, LabelEmbeddingFactory
    from pecos.xmc.xlinear.model import XLinearModel
    from scipy.sparse import identity

    y = identity(labels.max() + 1, np.float32, "csr")[labels]
    tree = Indexer.gen(LabelEmbeddingFactory.create(y, x, method="pifa"))
    model = XLinearModel.train(x, y, C=tree)
    return lambda rows: model.predict(compute_features(rows)).toarray()


def rank_test_rows(peer, directory):
    texts, labels, codes = read_training_set(directory)
    test = read_text_table(directory / "test.csv")["text"].tolist()
    if peer in FASTTEXT:
        names, probabilities = train_fasttext(peer, texts, labels).predict(normalise_for_fasttext(test), k=TOP_K)
        return codes[np.char.replace(names, LABEL, "").astype(int)], np.array(probabilities)[:, 0]
    scores = train_linear_peer(peer, texts, labels)(test)
    best = np.argsort(-scores, axis=1)[:, :TOP_K]
    first, second = np.take_along_axis(scores, best[:, :2], axis=1).T
    return codes[best], first - second


if __name__ == "__main__":
    top, confidence = rank_test_rows(sys.argv[1], Path(sys.argv[2]))
    np.savez(sys.argv[3], codes=top, confidence=confidence)
