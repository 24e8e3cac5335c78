"""The aligner, the tree, the feature transforms and the senone networks."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from sv.errors import BadAudio
from sv.files import config
from sv.files.alignments import FrameTable
from sv.files.lexicon import read_lexicon
from sv.files.tables import read_table, write_table
from sv.methods.acoustic.aligner import tie
from sv.methods.acoustic.fmllr import Fmllr, apply_affine
from sv.methods.acoustic.projection import mllt
from sv.methods.acoustic.settings import Adapting, SenoneLayers, Tying
from sv.methods.acoustic.transcripts import Lexicon
from sv.methods.acoustic.viterbi import Graph, viterbi
from sv.methods.mixtures.gmm import Gmm, one_hot
from sv.methods.networks.senones import SenoneNetwork
from tests.helpers import load, refusal, sv, write, write_audio

MFCC = "--conf features/mfcc30 num_ceps=13 vad=mark"


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_viterbi_equals_exhaustive_search(seed, frames):
    rng = np.random.default_rng(seed)
    allowed, (initial, final) = rng.random((4, 4)) < 0.3, rng.random((2, 4)) < 0.5
    graph, scores = Graph(np.argwhere(allowed).astype(np.int32), initial, final), rng.standard_normal((frames, 4))
    totals = {
        path: scores[range(frames), path].sum()
        for path in itertools.product(range(4), repeat=frames)
        if initial[path[0]] and final[path[-1]] and all(a == b or allowed[a, b] for a, b in itertools.pairwise(path))
    }
    if not totals:
        with pytest.raises(BadAudio):
            viterbi(graph, scores, np.arange(4))
        return
    path, total = viterbi(graph, scores, np.arange(4))
    assert tuple(path) == max(totals, key=totals.get) and total == pytest.approx(max(totals.values()), abs=1e-5)


def test_a_transcript_allows_just_its_pronunciations_in_their_true_contexts():
    lexicon = Lexicon({"A": [["x"], ["y", "x"]], "b": [["z"]]})
    (arcs, initial, final), triphones, *_ = lexicon.compile(["a", "B", "unheard"])

    def paths(state):
        if final[state]:
            yield [state]
        for following in arcs[arcs[:, 0] == state, 1]:
            yield from ([state, *rest] for rest in paths(following))

    found = []
    for path in (path for start in np.flatnonzero(initial) for path in paths(start)):
        left, phones, right, _ = np.unravel_index(triphones[path[::3]], lexicon.shape)
        found.append("".join(lexicon.phones[phone] for phone in phones))
        np.testing.assert_array_equal(left, np.append(0, phones[:-1]) * (phones > 0))
        np.testing.assert_array_equal(right, np.append(phones[1:], 0) * (phones > 0))
    pause = ("", "<sil>")
    assert sorted(found) == sorted(
        map("".join, itertools.product(pause, ("x", "yx"), pause, "z", pause, ["<unk>"], pause))
    )


def test_lexicons_as_distributed():
    text = ";;; a comment\r\nREAD  R EH D\r\nREAD(2)  R IY D # past\r\nto\t0.5\tT UW\r\nto 1e-05 0.3 T UW\r\n"
    assert read_lexicon(write("lexicon", text)) == {"READ": [["R", "EH", "D"], ["R", "IY", "D"]], "to": [["T", "UW"]]}


def test_the_tree_finds_a_planted_context_and_extends_it_to_unseen_triphones(rng):
    """Phones 4 and 5 sound alike, and after either of them the first state of phone 2 changes."""
    shape, sounds = (6, 6, 6, 3), np.array([0, 10, 20, 30, 50, 50.5])
    states = rng.integers(np.prod(shape), size=40000)
    left, phone, right, state = np.unravel_index(states, shape)
    frames = (sounds[phone] + 3 * ((phone == 2) & (state == 0) & (left >= 4)) + rng.standard_normal(40000))[:, None]
    seen = ~((left == 5) & (right == 1))
    table = tie([(frames[seen], states[seen])], 6, Tying(senones=19))
    assert np.unique(table).tolist() == list(range(19))
    assert len(np.unique(table[4:, 2, :, 0])) == len(np.unique(table[:4, 2, :, 0])) == 1
    assert table[5, 2, 1, 0] != table[0, 2, 1, 0]


def test_mllt_finds_a_planted_rotation(rng):
    mixing = rng.standard_normal((4, 4)) + 2 * np.eye(4)
    covariances = mixing * rng.uniform(0.1, 5, (30, 1, 4)) @ mixing.T
    rotation = mllt(np.full(30, 1 / 30), covariances)
    rotated = rotation @ covariances @ rotation.T
    deviations = np.sqrt(np.einsum("cdd->cd", rotated))
    assert np.abs(rotated / deviations[:, None] / deviations[..., None] - np.eye(4)).max() < 0.01


def test_fmllr_undoes_a_planted_distortion_and_its_prior_holds_it_back(rng):
    gmm = Gmm(np.full(20, 0.05), rng.normal(0, 3, (20, 4)), rng.uniform(0.5, 2, (20, 4)))
    labels = rng.integers(20, size=20000)
    clean = gmm.means[labels] + np.sqrt(gmm.covariances[labels]) * rng.standard_normal((20000, 4))
    distorted = apply_affine(np.eye(4, 5) + rng.normal(0, 0.2, (4, 5)), clean).astype(np.float32)

    def estimate(count, **settings):
        return Fmllr(gmm, Adapting(**settings)).estimate(distorted[:count], one_hot(labels[:count], 20))

    assert np.abs(apply_affine(estimate(20000), distorted) - clean).mean() < 0.03
    np.testing.assert_array_equal(estimate(400), np.eye(4, 5))
    np.testing.assert_allclose(estimate(400, prior_frames=1e7), np.eye(4, 5), atol=1e-3)


def test_the_bottleneck_network_has_the_papers_size_and_context():
    network = SenoneNetwork(40, 10, SenoneLayers.parse(config.load(["acoustic/pnorm"])["network"])).eval()
    size = sum(p.numel() for name, p in network.named_parameters() if not name.startswith("head"))
    assert size == pytest.approx(9.2e6, rel=0.015)
    assert network.context.tolist() == [-13, 9]
    assert network.bottleneck(torch.zeros(1, 23, 40)).shape == (1, 1, 60)


@pytest.fixture(scope="module")
def real(shared, tmp_path_factory):
    """An aligner trained on 70 AN4 speakers, and a data dir of the 14 others."""
    folder, source = tmp_path_factory.mktemp("aligner"), shared / "speech/train"
    texts = {key: text for key, text in read_table(source / "text").items() if key.startswith("an")}
    unseen = sorted({key.split("/")[0] for key in texts})[::6]
    for name, held_out in (("train", False), ("test", True)):
        ids = [key for key in texts if (key.split("/")[0] in unseen) == held_out]
        (folder / name).mkdir()
        write_table(folder / name / "wav.scp", {key: source / key for key in ids})
        write_table(folder / name / "utt2spk", {key: key.split("/")[0] for key in ids})
        write_table(folder / name / "text", {key: texts[key] for key in ids})
        sv(f"make-features {folder / name} {folder / name}-mfcc {MFCC}")
    settings = "senones=200 gaussians=4 monophone_iterations=8 triphone_iterations=3"
    sv(f"train-aligner {folder}/train-mfcc {source}/lexicon.txt {folder}/model {settings}")
    return folder


def test_words_fall_on_the_right_side_of_known_joins(real):
    sources, texts, joins = read_table(real / "test/wav.scp"), read_table(real / "test/text"), {}
    ids, joined = list(sources), {}
    for number, (a, b, c) in enumerate(zip(ids[0::3], ids[1::3], ids[2::3], strict=False)):
        parts = [soundfile.read(sources[key])[0] for key in (a, b, c)]
        write_audio(f"audio/s/{number}.wav", np.concatenate(parts))
        joined[f"s/{number}.wav"] = " ".join(texts[key] for key in (a, b, c))
        counts = np.cumsum([len(texts[key].split()) for key in (a, b)])
        joins[f"s/{number}.wav"] = list(zip(counts, np.cumsum(list(map(len, parts)))[:2] / 16000, strict=True))
    sv("make-data audio data")
    write_table(Path("data/text"), joined)
    sv(f"make-features data features {MFCC}")
    sv(f"align {real}/model features aligned")
    rows, right = [line.split() for line in Path("aligned/words.ctm").read_text().splitlines()], []
    for key, known in joins.items():
        words = [(float(start), float(start) + float(length)) for name, _, start, length, _ in rows if name == key]
        assert len(words) == len(joined[key].split())
        right += [words[count - 1][1] - 0.05 <= time <= words[count][0] + 0.05 for count, time in known]
    assert len(right) > 80 and np.mean(right) >= 0.95


def test_the_right_transcript_outscores_a_wrong_one(real):
    """The wrong one is another utterance's, of about as many letters."""
    texts = read_table(real / "test/text")
    ids = sorted(texts, key=lambda key: (len(texts[key]), key))
    wrong = {key: texts[other] for key, other in itertools.pairwise(ids) if texts[key] != texts[other]}
    sv(f"filter-data {real}/test-mfcc wrong")
    write_table(Path("wrong/text"), texts | wrong)
    sv(f"align {real}/model {real}/test-mfcc true")
    sv(f"align {real}/model wrong false max_dropped=0.2")
    true, false = read_table(Path("true/loglikes")), read_table(Path("false/loglikes"))
    wins = [float(true[key]) > float(false[key]) for key in wrong if key in false]
    assert len(wins) > 100 and np.mean(wins) >= 0.97


def test_from_alignments_to_posteriors_on_unseen_untranscribed_speech(real):
    sv(f"combine-data {real}/train-mfcc {real}/test-mfcc all")
    sv(f"align {real}/model all aligned")
    sv(f"tie-senones {real}/model all aligned senones senones=150")
    assert Path("senones/num_senones").read_text() == "150\n"
    sv(f"train-fmllr {real}/train-mfcc senones fmllr per=speaker fmllr_num_iters=10 rounds=2")
    sv(f"filter-data {real}/test-mfcc untranscribed")
    Path("untranscribed/text").unlink()
    sv(f"apply-fmllr fmllr {real}/train-mfcc train")
    sv("apply-fmllr fmllr untranscribed test")
    truth, adapted = FrameTable(Path("senones"), "ali.scp"), load("test/feats.scp")

    def spread_within_senones(features):
        frames, labels = np.concatenate(list(features.values())), np.concatenate(list(map(truth.alignment, features)))
        means = (one_hot(labels, 150).T @ frames) / np.bincount(labels, minlength=150).clip(min=1)[:, None]
        return np.trace(np.linalg.solve(np.cov(frames.T), np.cov((frames - means[labels]).T)))

    write("fmllr/fmllr.yaml", Path("fmllr/fmllr.yaml").read_text().replace("count: 500.0", "count: 1e9"))
    sv("apply-fmllr fmllr untranscribed unadapted")
    assert spread_within_senones(adapted) < spread_within_senones(load("unadapted/feats.scp"))

    sv(
        "train-senones train senones network --conf acoustic/dnn-small network.width=64"
        " training.steps=150 training.utterances=16"
    )
    sv("make-posteriors network test posteriors")
    table = FrameTable(Path("posteriors"), "post.scp")
    posteriors = np.concatenate([table.posteriors(key, 150).toarray() for key in adapted])
    labels = np.concatenate(list(map(truth.alignment, adapted)))
    np.testing.assert_allclose(posteriors.sum(axis=1), 1, atol=1e-5)
    assert np.mean(posteriors.argmax(axis=1) == labels) > 0.5 > np.bincount(labels).max() / len(labels)
    assert "dimensions" in refusal("make-posteriors network untranscribed wrong")
