"""UBM and i-vector passes over five hours of features, against two Kaldi jobs. Posteriors are timed on both sides."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import kaldi
from benchmarks.features import write_audio
from benchmarks.timing import CORES, Row, compare, require_equal, sv
from sv.files.embeddings import read_embeddings
from sv.files.tables import read_table, write_table
from sv.stages.ivector_model import load_ivector_model
from sv.stages.ubm import load_ubm

POSTERIORS = "gmm-global-get-post --n=20 --min-post=0.025 start/final.dubm scp:feats.JOB.scp ark:- |"
ACCUMULATORS = " ".join(f"kaldi/{job}.acc" for job in range(CORES))


def ubm(folder: Path) -> Row:
    _prepare(folder)
    row = compare(
        lambda: sv(
            "train-ubm features ours --initial start/final.dubm diagonal_iterations=1 full_iterations=0", folder
        ),
        lambda: _jobs(
            folder,
            "gmm-global-acc-stats start/final.dubm scp:feats.JOB.scp kaldi/JOB.acc",
            "gmm-global-est --remove-low-count-gaussians=false start/final.dubm"
            f" 'gmm-global-sum-accs - {ACCUMULATORS} |' kaldi/final.dubm",
        ),
        _clearing(folder),
    )
    ours, theirs = load_ubm(folder / "ours"), load_ubm(folder / "kaldi/final.dubm")
    return row | require_equal(np.abs((ours.means - theirs.means) * theirs.whiteners).max(), 1e-2)


def ivector_train(folder: Path) -> Row:
    """Neither side updates the covariances, and Kaldi skips its objective.

    Kaldi spends the first of its 200 factors on the means, so we start from the other 199.
    """
    _prepare(folder)
    row = compare(
        lambda: sv("train-ivectors features ours --initial rest iterations=1 update_variances=false", folder),
        lambda: _jobs(
            folder,
            f"{POSTERIORS} ivector-extractor-acc-stats --update-variances=false --compute-auxf=false"
            " start/final.ie scp:feats.JOB.scp ark,s,cs:- kaldi/JOB.acc",
            f"ivector-extractor-sum-accs {ACCUMULATORS} kaldi/sum.acc && ivector-extractor-est --gaussian-min-count=10"
            f" --num-threads={CORES} start/final.ie kaldi/sum.acc kaldi/final.ie && cp start/final.dubm kaldi",
        ),
        _clearing(folder),
    )
    # The two models may differ by a rotation, so compare the inner products of their i-vectors.
    products = []
    for model in ("ours", "kaldi"):
        sv(f"extract {model} features {model}/vectors", folder)
        vectors = read_embeddings(folder / model / "vectors").vectors[:500]
        products.append(vectors @ vectors.T)
    return row | require_equal(float(np.linalg.norm(products[0] - products[1]) / np.linalg.norm(products[1])), 0.02)


def ivector_extract(folder: Path) -> Row:
    _prepare(folder)
    row = compare(
        lambda: sv("extract converted features ours", folder),
        lambda: _jobs(
            folder, f"{POSTERIORS} ivector-extract start/final.ie scp:feats.JOB.scp ark,s,cs:- ark:kaldi/JOB.ark"
        ),
        _clearing(folder),
    )
    ours, theirs = read_embeddings(folder / "ours"), read_embeddings(folder / "kaldi/0.ark")
    errors = np.linalg.norm(ours.vectors[ours.rows(theirs.ids)] - theirs.vectors, axis=1)
    return row | require_equal(np.quantile(errors / np.linalg.norm(theirs.vectors, axis=1), 0.9), 1e-3)


def _prepare(folder: Path) -> None:
    """4,445 utterances of 72-d features; 512 diagonal Gaussians and a rank of 200, from Kaldi and in our form."""
    write_audio(folder, files=4445, seconds=4.05)
    sv("make-features data features --conf features/mfcc24-deltas", folder)
    index = read_table(folder / "features/feats.scp")
    for job in range(CORES):
        write_table(folder / f"feats.{job}.scp", {key: index[key] for key in list(index)[job::CORES]})
    kaldi.run(
        "mkdir start converted rest"
        " && gmm-global-init-from-feats --num-gauss=512 --num-gauss-init=512 --num-frames=60000"
        " --num-iters=4 --min-gaussian-weight=0 --remove-low-count-gaussians=false scp:feats.0.scp start/final.dubm"
        " && ivector-extractor-init --ivector-dim=200 --use-weights=false 'gmm-global-to-fgmm start/final.dubm - |'"
        " start/final.ie",
        cwd=folder,
    )
    kaldi.silence_first_factor(folder / "start/final.ie")
    model = load_ivector_model(folder / "start")
    model.save(folder / "converted")
    replace(model, subspace=replace(model.subspace, loadings=model.subspace.loadings[..., 1:])).save(folder / "rest")


def _jobs(folder: Path, job: str, afterwards: str = "true") -> None:
    kaldi.run(*(job.replace("JOB", str(number)) for number in range(CORES)), cwd=folder)
    kaldi.run(afterwards, cwd=folder)


def _clearing(folder: Path) -> Callable[[], None]:
    def clear() -> None:
        for name in ("ours", "kaldi"):
            shutil.rmtree(folder / name, ignore_errors=True)
        (folder / "kaldi").mkdir()

    return clear
