"""Each loss against its formula, written out slowly."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

from sv.methods.networks.classifier import MarginHead, SoftmaxHead
from sv.methods.networks.gate import crossing
from sv.methods.networks.joint import JointClassifier, Prototypical
from sv.methods.networks.settings import Loss, Optimisation, TargetLoss
from sv.methods.networks.trainer import Trainer
from tests.helpers import DEVICES


def slow_loss(embeddings, centres, labels, loss, share=1.0):
    total, margin, favour = 0.0, share * loss.margin, share * loss.top_k_margin
    for embedding, label in zip(embeddings, labels.tolist(), strict=True):
        cosines = [max(cosine_similarity(embedding, own).tolist()) for own in centres.split(loss.sub_centres)]
        logits = list(cosines)
        for rival in sorted(set(range(len(cosines))) - {label}, key=lambda j: -cosines[j])[: loss.top_k]:
            logits[rival] = (
                cosines[rival] + favour if loss.kind == "am" else math.cos(math.acos(cosines[rival]) - favour)
            )
        if loss.kind == "am":
            logits[label] -= margin
        elif math.acos(cosines[label]) > math.pi - margin:
            logits[label] -= 1 + math.cos(math.pi - margin)
        else:
            logits[label] = math.cos(math.acos(cosines[label]) + margin)
        total += math.log(sum(math.exp(loss.scale * logit) for logit in logits)) - loss.scale * logits[label]
    return total / len(labels)


@given(
    st.sampled_from(["am", "aam"]),
    st.sampled_from([0.2, 0.5, 1.0]),
    st.integers(1, 3),
    st.integers(0, 7),
    st.sampled_from([(0, 0), (0.25, 0.5), (1, 1)]),
)
def test_margin_losses_follow_their_formulas(kind, margin, sub_centres, top_k, schedule):
    torch.manual_seed(top_k)
    loss = Loss(kind=kind, margin=margin, sub_centres=sub_centres, top_k=top_k)
    head, embeddings, labels = MarginHead(3, 6, loss), torch.randn(12, 3), torch.arange(12) % 6
    progress, share = schedule
    expected = slow_loss(embeddings, head.centres, labels, loss, share)
    assert head(embeddings, labels, progress)[0].item() == pytest.approx(expected, rel=1e-4)


def test_the_softmax_loss_follows_its_formula():
    labels = torch.arange(5)
    loss, logits = SoftmaxHead(4, 5, Loss())(torch.randn(5, 4), labels, 0)
    torch.testing.assert_close(loss, (logits.exp().sum(dim=1).log() - logits.diagonal()).mean())


def test_apl_follows_its_formula_and_spares_twins():
    torch.manual_seed(0)
    first, second = torch.randn(2, 4, 5)
    odds = (10 * cosine_similarity(first[:, None], second[None], dim=2) - 5).exp()
    torch.testing.assert_close(
        Prototypical()(first, second, torch.arange(4)), -(odds.diag() / odds.sum(1)).log().mean()
    )
    odds[0, 3] = odds[3, 0] = 0
    twins = torch.tensor([0, 1, 2, 0])
    torch.testing.assert_close(Prototypical()(first, second, twins), -(odds.diag() / odds.sum(1)).log().mean())


LOSS = Loss(kind="aam", sub_centres=2, top_k=2, scale=8)


@pytest.fixture
def batch():
    """Source embeddings of 4 classes, and target ones of 3 with their second crops."""
    torch.manual_seed(0)
    return torch.randn(8, 5), torch.arange(8) % 4, torch.randn(9, 5), torch.arange(9) % 3, torch.randn(9, 5)


@pytest.mark.parametrize("kind", ["apl", "tcl", "ocl"])
def test_joint_losses_follow_their_formulas(kind, batch):
    source, labels, target, pseudo, second = batch
    head = MarginHead(5, 4 if kind == "apl" else 7, LOSS)
    joint = JointClassifier(nn.Identity(), head, 4, 100, TargetLoss(kind=kind, weight=0.5))
    own = slow_loss(source, head.centres[: 8 if kind == "tcl" else None], labels, LOSS)
    if kind == "apl":
        added = Prototypical()(target, second, pseudo).item()
    elif kind == "tcl":
        added = slow_loss(target, head.centres[8:], pseudo, LOSS)
    else:
        added = slow_loss(target, head.centres, pseudo + 4, LOSS)
    assert joint(*batch, progress=1)["loss"].item() == pytest.approx(own + 0.5 * added, rel=1e-4)
    assert joint(source, labels, progress=1)["loss"].item() == pytest.approx(own, rel=1e-4)


def test_the_gate_keeps_corrects_or_drops_each_label(batch):
    _, _, target, pseudo, clean = batch
    head = MarginHead(5, 7, LOSS)
    joint = JointClassifier(nn.Identity(), head, 4, 100, TargetLoss(kind="ocl", gate=True, confidence=0.8))
    joint.gate.threshold.fill_(math.log(5))
    fates = {"kept": [], "corrected": [], "dropped": []}
    for row in range(9):
        posterior = (8 * head.cosines(clean[[row]])[0, 4:]).softmax(dim=0)
        if (loss := slow_loss(target[[row]], head.centres, pseudo[[row]] + 4, LOSS)) < 5:
            fates["kept"].append(loss)
        elif posterior.max() > 0.8:
            sharpened = torch.cat([torch.zeros(4), posterior**10 / (posterior**10).sum()])
            fates["corrected"].append(cross_entropy(8 * head.cosines(target[[row]]), sharpened[None]).item())
        else:
            fates["dropped"].append(0)
    assert all(fates.values())
    assert joint(*batch, progress=1)["target_loss"].item() == pytest.approx(sum(map(sum, fates.values())) / 9, rel=1e-4)


def test_the_threshold_is_where_the_weighted_densities_cross(rng):
    values = np.concatenate([rng.normal(-3, 1, 16_000), rng.normal(2, 0.5, 4000)])
    expected = optimize.brentq(lambda x: 0.8 * stats.norm.pdf(x, -3, 1) - 0.2 * stats.norm.pdf(x, 2, 0.5), -3, 2)
    assert crossing(values) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["tcl", "ocl"])
def test_dlg_lc_finds_planted_wrong_labels(kind, device):
    torch.manual_seed(0)
    voices, truth = torch.randn(20, 16), torch.arange(400) % 10
    wrong = torch.rand(400) < 0.2
    pseudo = torch.where(wrong, (truth + torch.randint(1, 10, (400,))) % 10, truth)
    speech = voices[10 + truth] + 0.3 * torch.randn(400, 16)

    def batches():
        for _ in range(60):
            labels, rows = torch.randint(10, (40,)), torch.randint(400, (40,))
            noise = 0.3 * torch.randn(2, 40, 16)
            yield voices[labels] + noise[0], labels, speech[rows] + noise[1], pseudo[rows], speech[rows]

    # As in fine-tuning, the network works already, and centres start at the means of the given labels.
    means = torch.stack([*voices[:10], *(speech[pseudo == label].mean(dim=0) for label in range(10))])
    head = MarginHead.starting_from([means[:, None].numpy()], Loss(kind="aam", scale=16, margin_ramp=(0, 0)))
    joint = JointClassifier(nn.Linear(16, 16), head, 10, 400, TargetLoss(kind=kind, gate=True))
    nn.init.eye_(joint.network.weight)
    list(Trainer(joint, Optimisation(steps=60, learning_rate=0.02, device=device), 0).train(list(batches())))
    cosines = head.cpu().cosines(joint.cpu().network(speech))[:, 10:]
    assert (cosines.argmax(dim=1) == truth).all()
    doubted = head.losses(cosines, pseudo, 1).log() >= joint.gate.threshold
    assert doubted[wrong].all() and doubted[~wrong].float().mean() < 0.05
