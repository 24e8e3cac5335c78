"""Speaker-cross-validated error rates of a calibration, by condition and prior."""

from collections.abc import Callable, Mapping

import numpy as np

from sv.methods.condition_calibration import CalibrationInputs, ConditionCalibration
from sv.methods.metrics import Roc, cllr

MAX_FOLDS = 5
PRIORS = 0.5, 0.1, 0.01, 0.001


def cross_validate_llrs(
    fit: Callable[[np.ndarray], ConditionCalibration],
    inputs: CalibrationInputs,
    is_target: np.ndarray,
    speaker_pairs: np.ndarray,
) -> np.ndarray:
    """Return each trial's ratio from a calibration fitted without either of its speakers, or NaN if there is none.

    `fit` takes a mask of the training trials, and `speaker_pairs` (trials, 2) holds speaker indices from 0. Trials
    between speakers of different folds are not evaluated.
    """
    fold_count = max(1, min(MAX_FOLDS, (speaker_pairs.max() + 1) // 2))
    folds, llrs = speaker_pairs % fold_count, np.full(len(is_target), np.nan)
    for fold in range(fold_count):
        is_training, is_held_out = (folds != fold).all(axis=1), (folds == fold).all(axis=1)
        if len(np.unique(is_target[is_training])) == 2:
            llrs[is_held_out] = fit(is_training).compute_llrs(inputs.select_rows(is_held_out))
    return llrs


def format_error_rates(llrs: np.ndarray, is_target: np.ndarray, subsets: Mapping[str, np.ndarray]) -> str:
    """Return a table with a row for each named mask in `subsets` that has evaluated targets and non-targets."""
    rows = []
    for name, mask in subsets.items():
        selected = mask & ~np.isnan(llrs)
        subset_llrs, labels = llrs[selected], is_target[selected]
        if len(np.unique(labels)) < 2:
            continue
        row = f"{name:<24}{labels.sum():>8}{(~labels).sum():>12}"
        row += f"{cllr(subset_llrs, labels):>7.3f}{Roc.of(subset_llrs, labels).min_cllr():>8.3f}"
        for prior in PRIORS:
            is_accepted = subset_llrs >= np.log((1 - prior) / prior)
            row += f"{100 * (~is_accepted[labels]).mean():>8.1f} /{100 * is_accepted[~labels].mean():>6.2f}"
        rows.append(row)
    if not rows:
        return "There are too few speakers for cross-validation."
    title = "Cross-validated by speaker. Under each prior: miss rate / false-accept rate, in percent."
    header = f"{'condition':<24}{'targets':>8}{'non-targets':>12}{'Cllr':>7}{'minCllr':>8}"
    return "\n".join([title, header + "".join(f"{f'prior={prior:g}':>16}" for prior in PRIORS), *rows])
