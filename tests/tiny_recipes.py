"""For each recipe, a tiny replica of synthetic speech, and the words that run the recipe on it in seconds."""

import shutil
from copy import copy
from itertools import islice, permutations, product

import numpy as np
import pytest

from benchmarks.replicas import voices
from benchmarks.results import build_replica
from sv.files.tables import write_table
from sv.methods import synthesis
from sv.stages.synthetic import SyntheticSettings, write_corpus
from tests.helpers import TINY_IVECTORS, TINY_RESNET, sv, tiny, write, write_audio


def starter_words(corpus):
    return [
        f"corpus.train={corpus}/speech",
        "corpus.held_out.share=0.3",
        f"sounds.noise={corpus}/noise",
        *tiny("xvector"),
    ]


def voxceleb_replica(folder, corpus):
    source = folder / "source"
    for number, speaker in enumerate(sorted((corpus / "speech").iterdir())):
        shutil.copytree(speaker, source / "speech" / ("train" if number < 8 else "eval") / speaker.name)
    shutil.copytree(corpus / "noise", source / "noise/train")
    return build_replica("voxceleb", source, folder / "replica")


def voxceleb_words(replica):
    words = ["--conf", "small", "--conf", replica, "corpus.sitw_conditions=[core-core,assist-core]"]
    words += [f"ivectors.{name}.{word}" for name in ("ivector", "ivector-kaldi") for word in TINY_IVECTORS]
    words += [*tiny("xvector", "xvector-noaug", "ecapa"), *(f"extractors.resnet.{word}" for word in TINY_RESNET)]
    return [*words, "tuned.resnet-lmft.training.steps=2", "calibration.copies=8", "calibration.condition_copies=4"]


def sre10_replica(folder):
    """Its transcripts are made up."""
    source = folder / "source"
    write_corpus(source / "all", SyntheticSettings(speakers=20, sessions=2, utterances=2))
    for number, speaker in enumerate(sorted((source / "all/speech").iterdir())):
        shutil.copytree(speaker, source / "speech" / ("train" if number < 16 else "eval") / speaker.name)
    shutil.copytree(source / "all/noise", source / "noise/train")
    train, rng = source / "speech/train", np.random.default_rng(0)
    write(train / "lexicon.txt", "EYE AY\nOWE OW\nAWAY AH W EY\n")
    texts = {
        str(path.relative_to(train)): " ".join(rng.choice(["EYE", "OWE", "AWAY"], 5))
        for path in sorted(train.rglob("*.wav"))
    }
    write_table(train / "text", texts)
    return build_replica("sre10", source, folder / "replica")


def sre10_words(replica):
    settings = ["--conf", "small", "--conf", replica, "corpus.conditions=[5,3]", *tiny("xvector")]
    settings += [f"systems.dnn-fmllr-{size}-{kind}=null" for size in (250, 150) for kind in ("lda", "nda")]
    settings += [
        f"ivectors.{name}.{word}" for name in ("gmm-mfcc", "dnn-mfcc", "dnn-fmllr", "bnf") for word in TINY_IVECTORS
    ]
    settings += [
        f"acoustic.aligner.{word}" for word in ("senones=24", "monophone_iterations=2", "triphone_iterations=1")
    ]
    for name in ("500", "pnorm"):
        settings += [
            f"acoustic.networks.{name}.{word}" for word in ("senones=30", "network.width=64", "training.steps=5")
        ]
    return settings


def voices_replica(folder):
    source, rng = folder / "source", np.random.default_rng(0)
    sv(f"local/synthetic {source}/all speakers=14 sessions=2 utterances=2")
    for number, speaker in enumerate(sorted((source / "all/speech").iterdir())):
        shutil.copytree(speaker, source / "speech" / ("train" if number < 10 else "eval") / speaker.name)
    for number, path in enumerate(sorted((source / "all/noise").iterdir())):
        write(source / "noise" / ("train", "eval")[number % 2] / path.name, path.read_bytes())
    for number in range(2):
        write_audio(source / f"rooms/{number}.flac", rng.normal(0, 0.1, (800, 2)) * np.geomspace(1, 1e-3, 800)[:, None])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(voices, "REFLECTIONS", 4)
        patch.setattr(voices, "DEVELOPMENT", 0.4)
        return build_replica("voices", source, folder / "replica")


def voices_words(replica):
    brief = [
        f"masks.{name}.{word}"
        for name in ("bce", "mse")
        for word in ("training.steps=2", "network.lstm=4", "network.width=8")
    ]
    brief += [f"systems.{name}.backend.pairs.steps=3" for name in ("dplda", "nplda-bce", "nplda-softdcf")]
    brief += [f"systems.{name}=null" for name in ("gplda-noaug", "nplda-softdcf-noaug", "mvdr", "gev-bce-pruned")]
    brief += ["uai.uai.steps=5", "mask_rooms=1", "probes.classifier.steps=5", "metrics.draws=5", "copies.copies=1"]
    brief += ["fusions.both={systems: [delay-sum, gev-bce], method: average}", "systems.uai.normalise.top=5"]
    return ["--conf", "small", "--conf", replica, "--jobs", 1, *tiny("xvector"), *brief]


def rsr2015_replica(folder):
    """Its digits are pairs of vowels."""
    source, rng = folder / "source", np.random.default_rng(0)
    for number in range(12):
        voice = synthesis.Voice(rng)
        for (digit, pair), turn in product(enumerate(islice(permutations(range(6), 2), 0, 30, 3)), range(9)):
            halves = []
            for vowel in pair:
                (only := copy(voice)).formants = voice.formants[[vowel] * 6]
                halves.append(only.say(0.06, 16000, rng))
            write_audio(source / f"digits/s{number:02}/{digit}_{turn}.wav", np.pad(np.concatenate(halves), 800))
    write_table(source / "digits/spk2gender", {f"s{number:02}": "mf"[number % 2] for number in range(12)})
    for number in range(3):
        write_audio(source / f"noise/train/{number}.wav", 0.1 * synthesis.noise(16000, rng))
    return build_replica("rsr2015", source, folder / "replica")


def rsr2015_words(replica):
    settings = [*tiny_jfa("y-global", "y-local", "z-global", "z-local"), "hmm.states=2", "hmm.iterations=3"]
    return ["--jobs", 1, "--conf", "small", "--conf", replica, *settings, "genders=female"]


def tiny_jfa(*systems):
    words = ["ubm.gaussians=16", "ubm.initial_frames=8000", "ubm.diagonal_iterations=1", "features.num_ceps=10"]
    words += ["features.delta_order=0", "metrics.draws=20", "cohort.cohort_size=30"]
    words += ["embedding.ivectors.rank=6", "embedding.ivectors.iterations=1"]
    words += [f"systems.{name}.jfa.speaker_rank=3" for name in systems if name[0] == "y"]
    return words + [f"systems.{name}.jfa.{word}" for name in systems for word in ("channel_rank=3", "iterations=2")]
