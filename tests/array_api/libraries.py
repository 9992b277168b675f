"""SciPy, scikit-learn and einops on bc.Tensors, each against itself on NumPy's arrays.

SciPy reads SCIPY_ARRAY_API when it is imported, so this runs in a process of its own.
"""

import sys
import traceback

import einops.array_api as einops
import numpy as np
import sklearn
from scipy import cluster, differentiate, fft, integrate, signal, spatial, special, stats
from sklearn import (
    decomposition,
    discriminant_analysis,
    linear_model,
    metrics,
    mixture,
    model_selection,
    naive_bayes,
    preprocessing,
)

import baracuda_core as bc

rng = np.random.default_rng(0)
LABELS = rng.integers(3, size=60)
X = rng.standard_normal((60, 4)) + 2 * LABELS[:, None] * [1, -1, 0.5, 0]
Y = X @ [1.0, -2, 0.5, 3] + rng.standard_normal(60)


def fitted(model, method):
    return lambda x, y, labels: getattr(model.fit(x, labels), method)(x)


def gaussian(x):
    return x.__array_namespace__().exp(-(x**2))


CASES = {
    "fft.rfft2": lambda x, y, _: fft.irfft2(fft.rfft2(x) * 2),
    "fft.fftshift": lambda x, y, _: fft.fftshift(fft.fft(y)),
    "special.logsumexp": lambda x, y, _: special.logsumexp(x, axis=1, b=x * x),
    "special.softmax": lambda x, y, _: special.softmax(x, axis=1),
    "stats.zscore": lambda x, y, _: stats.zscore(x),
    "stats.describe": lambda x, y, _: stats.describe(x)[2:],
    "stats.gmean": lambda x, y, _: stats.gmean(abs(x)),
    "stats.variation": lambda x, y, _: stats.variation(x, ddof=1),
    "stats.circmean": lambda x, y, _: stats.circmean(x, axis=0),
    "stats.tmean": lambda x, y, _: stats.tmean(x, (-1, 2), axis=0),
    "stats.rankdata": lambda x, y, labels: stats.rankdata(labels),
    "stats.quantile": lambda x, y, _: stats.quantile(x, 0.3),
    "integrate.trapezoid": lambda x, y, _: integrate.trapezoid(x, axis=0),
    "integrate.cumulative_trapezoid": lambda x, y, _: integrate.cumulative_trapezoid(y, initial=0),
    "differentiate.derivative": lambda x, y, _: differentiate.derivative(gaussian, x[:3, 0]).df,
    "signal.fftconvolve": lambda x, y, _: signal.fftconvolve(x, x[:3, :2], "same"),
    "signal.hilbert": lambda x, y, _: signal.hilbert(y),
    "vq.whiten": lambda x, y, _: cluster.vq.whiten(x),
    "Rotation": lambda x, y, _: spatial.transform.Rotation.from_quat(x).as_matrix(),
    "PCA": fitted(decomposition.PCA(2, svd_solver="full"), "transform"),
    "PCA by eigh": fitted(decomposition.PCA(2, svd_solver="covariance_eigh"), "score_samples"),
    "LDA": fitted(discriminant_analysis.LinearDiscriminantAnalysis(), "predict_proba"),
    "GaussianNB": fitted(naive_bayes.GaussianNB(), "predict"),
    "GaussianMixture": fitted(
        mixture.GaussianMixture(2, init_params="random", random_state=0), "predict_proba"
    ),
    "Ridge": lambda x, y, _: linear_model.Ridge(solver="svd").fit(x, y).predict(x),
    "StandardScaler": fitted(preprocessing.StandardScaler(), "transform"),
    "MinMaxScaler": fitted(preprocessing.MinMaxScaler(), "transform"),
    "PolynomialFeatures": fitted(preprocessing.PolynomialFeatures(), "transform"),
    "LabelEncoder": lambda x, y, labels: preprocessing.LabelEncoder().fit_transform(3 * labels),
    "train_test_split": lambda x, y, _: model_selection.train_test_split(x, y, random_state=0),
    "rbf_kernel": lambda x, y, _: metrics.pairwise.rbf_kernel(x),
    "cosine_similarity": lambda x, y, _: metrics.pairwise.cosine_similarity(x),
    "r2_score": lambda x, y, _: metrics.r2_score(y, x[:, 0], multioutput="raw_values"),
    "rearrange": lambda x, y, _: einops.rearrange(x, "(a b) c -> c b a", a=6),
    "reduce": lambda x, y, _: einops.reduce(x, "(a b) c -> a", "max", a=6),
    "repeat": lambda x, y, _: einops.repeat(y, "a -> (a b) c", b=2, c=3),
    "pack": lambda x, y, _: einops.pack([x, y], "a *")[0],
}


def check(case, device):
    with sklearn.config_context(array_api_dispatch=True):
        expected = case(X, Y, LABELS)
        found = case(*(bc.asarray(a.copy(), device=device) for a in (X, Y, LABELS)))
    pairs = zip(found, expected, strict=True) if isinstance(found, list | tuple) else None
    for ours, theirs in pairs or [(found, expected)]:
        assert isinstance(ours, bc.Tensor) and ours.device == device, type(ours)
        np.testing.assert_allclose(ours.numpy(), theirs, 1e-7, 1e-9)


if __name__ == "__main__":
    failed = []
    for name, case in CASES.items():
        try:
            check(case, sys.argv[1])
        except Exception:
            failed.append(name)
            print(name, traceback.format_exc(limit=-5))
    sys.exit(f"failed: {failed}" if failed else 0)
