"""The sre10 recipe, on a tiny replica of synthetic speech with made-up transcripts."""

import json
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from sv.files.datadir import DataDir
from sv.files.tables import write_table
from sv.files.trials import read_trials
from sv.methods.acoustic.aligner import ViterbiTraining
from sv.methods.mixtures import factors, ubm
from tests.helpers import TINY_IVECTORS, load, recipe, refusal, sv, tiny, write, write_audio
from tests.tiny_recipes import sre10_replica, sre10_words

ROWS = [f"{name}-{kind}" for name in ("gmm-mfcc", "dnn-mfcc", "dnn-fmllr") for kind in ("lda", "nda")]


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return sre10_words(sre10_replica(tmp_path_factory.mktemp("replica")))


@pytest.fixture(scope="module")
def finished(words, tmp_path_factory):
    work = tmp_path_factory.mktemp("sre10")
    recipe("sre10", ["--work", work, *words])
    return work


def test_every_system_is_scored_by_condition_and_gender(finished):
    results = json.loads((finished / "results.json").read_text())
    sets = [f"{protocol}-{name}" for protocol in ("coreext", "core") for name in ("c5", "c3", "c5-female", "c5-male")]
    assert [(row["trials"], row["system"]) for row in results] == [
        (name, system) for name in sets for system in (*ROWS, "bnf-lda", "xvector-plda")
    ]
    assert results[0]["min_dcf"].keys() == {"0.01:10:1", "0.001"}
    assert results[0]["eer"] < 35
    assert len(DataDir.read(finished / "data/train").spk2utt) == 16
    assert next(iter(load(finished / "features/bnf.bottleneck/train/feats.scp").values())).shape[1] == 100


def test_given_alignments_and_posteriors_replace_ours(finished, words):
    posteriors = "".join(path.read_text() for path in finished.glob("posteriors/500/[st]*[nts]/post.scp"))
    write("post.scp", posteriors)
    off = [f"systems.{name}=null" for name in (*ROWS[:2], ROWS[3], ROWS[5], "bnf-lda", "xvector-plda")]
    given = [f"acoustic.alignments.fmllr={finished}/acoustic/senones-24/ali.scp", "acoustic.posteriors.500=post.scp"]
    recipe("sre10", ["--work", "work", *words, *off, *given, "corpus.protocols=coreext", "corpus.lexicon=null"])
    assert [path.name for path in Path("work/acoustic").iterdir()] == ["fmllr"]
    for system in ("dnn-mfcc-lda", "dnn-fmllr-lda"):
        assert (
            Path(f"work/scores/{system}/coreext-c5").read_text()
            == (finished / f"scores/{system}/coreext-c5").read_text()
        )


def test_frames_that_cannot_line_up_are_refused_at_once(words):
    message = refusal(lambda: recipe("sre10", [*words, "ivectors.dnn-mfcc.features.snip_edges=true"]))
    assert "ivectors.dnn-mfcc.features must have the frames" in message


def test_a_mistyped_name_for_given_files_is_refused(words):
    assert "did you mean pnorm?" in refusal(lambda: recipe("sre10", [*words, "acoustic.alignments.pnrm=ali.scp"]))


def test_models_refuse_other_features_of_their_dimension(finished):
    data, acoustic = finished / "data/sre10-core", finished / "acoustic"
    sv(f"make-features {data} plain --conf features/mfcc23-8k num_mel_bins=40 num_ceps=40 vad=mark")
    sv(f"make-features {data} raw --conf features/mfcc23-8k num_ceps=13 cmn_window=0 vad=mark")
    for command in (
        f"make-posteriors {acoustic}/networks/500 plain out",
        f"extract {finished}/models/dnn-fmllr plain out --posteriors {finished}/posteriors/500/sre10-core",
        f"apply-fmllr {acoustic}/fmllr raw out",
        f"train-ubm plain {finished}/features/acoustic.fmllr/train out",
    ):
        assert "not made in the same way" in refusal(command)
    features = finished / "features/acoustic.fmllr/transcribed"
    assert "expected senones" in refusal(f"train-senones {features} {acoustic}/triphones/triphones.scp out")


def test_a_side_without_speech_is_left_out_of_training(corpus, rng):
    shutil.copytree(corpus / "speech", "audio")
    write_audio("audio/voice000/hiss.wav", rng.normal(0, 1e-4, 16000))
    sv("make-data audio data")
    assert "hiss.wav (no speech" in refusal("make-features data features --conf features/mfcc20-8k")
    sv("make-features data features --conf features/mfcc20-8k max_dropped=0.05")
    assert "hiss" in Path("features/dropped").read_text()
    marks = load("features/vad.scp")
    kaldiio.save_ark("vad.ark", marks | {"voice000/0/0.wav": 0 * marks["voice000/0/0.wav"]}, scp="features/vad.scp")
    sv("train-ubm features ubm gaussians=4 full_iterations=0")
    assert Path("ubm/ubm.yaml").exists()


def test_the_sre10_key_as_distributed():
    for stem in ("tabcd", "TEFGH", "tijkl"):
        write(f"sre/data/phonecall/tel/{stem}.sph", "")
    write("sre/train/coreext.trn", "12345 f phonecall/tel/tabcd.sph:A\r\n")
    write("sre/keys/coreext.modelkey.csv", "modelid,speakerid\n12345,777\n")
    rows = [
        "modelid,segment,side,answer,scored,c1,c2,c3,c4,c5,c6,c7,c8,c9",
        "12345,tefgh,b,target,Y,N,N,N,N,Y,N,N,N,N,extra",
        "12345,tijkl,A,nontarget,Y,N,N,N,N,Y,Y,N,N,N",
        "12345,tijkl,b,nontarget,N,N,N,N,N,Y,N,N,N,N",
    ]
    key = write("sre/keys/coreext-coreext.trialkey.csv", "\r\n".join(rows))
    sv("local/sre10 sre data")
    assert read_trials(Path("data/trials-c5-female")).rows() == [
        ("12345", "tefgh-b", True),
        ("12345", "tijkl-a", False),
    ]
    assert len(read_trials(Path("data/trials-c6"))) == 1
    sides = [(u.id, u.speaker, u.channel) for u in DataDir.read(Path("data")).utterances()]
    assert sides == [("tabcd-a", "sre-777_f", 0), ("tefgh-b", "sre-777_f", 1), ("tijkl-a", "tijkl-a", 0)]
    write(key, "\n".join([*rows, "12345,tefgh,b,target,Y"]))
    assert "line 5" in refusal("local/sre10 sre data")
    write(key, "\n".join(rows[1:]).replace(",target", ",tgt"))
    assert "line 1" in refusal("local/sre10 sre data")
    write(key, "\n".join(rows))
    Path("sre/keys/coreext.modelkey.csv").unlink()
    assert "modelkey.csv is needed" in refusal("local/sre10 sre data")


def test_fisher_as_distributed():
    write("audio/114/fe_03_11487.sph", "")
    write("text/doc/fe_03_p2_calldata.tbl", "CALL_ID,2,3,4,5,6,7,8,9,10,11,12\n11487,,,,,55,m.a,,,,55,f.o\n")
    turns = "# fe_03_11487.sph\n\n1.5 2 A: yes [sigh] so\n\n3 4 B: (( maybe ))\n31.09 234.06 B: no\n"
    write("text/data/trans/114/fe_03_11487.txt", turns)
    sv("local/fisher audio text data")
    data = DataDir.read(Path("data"))
    assert [(u.speaker, u.start, u.end, u.channel, data.tables["text"][u.id]) for u in data.utterances()] == [
        ("fisher-55_f", 231.09, 234.06, 1, "no"),
        ("fisher-55_m", 1.5, 2, 0, "yes [noise] so"),
    ]


@pytest.mark.parametrize(("module", "step"), [(ubm, "ubm"), (factors, "ivectors"), (ViterbiTraining, "aligner")])
def test_em_resumes_by_iteration_with_any_number_of_jobs(data, monkeypatch, capsys, module, step):
    sv(f"make-features {data} features --conf features/mfcc30 num_ceps=6 vad=mark")
    write("lexicon", "EYE AY\nOWE OW\n")
    write_table(Path("features/text"), dict.fromkeys(DataDir.read(data).utt2spk, "eye owe eye"))
    sv("train-ubm features ubm gaussians=8 full_iterations=0")
    command = {
        "ubm": "train-ubm features {} --initial ubm diagonal_iterations=1 full_iterations=3 num_gselect=4",
        "ivectors": "train-ivectors features {} --ubm ubm rank=4",
        "aligner": "train-aligner features lexicon {} senones=14 dim=8 monophone_iterations=2 triphone_iterations=2",
    }[step]
    sv(command.format("whole --jobs 1"))
    name = "improve" if step == "aligner" else "maximise"
    improve, calls = getattr(module, name), []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return improve(*arguments)

    monkeypatch.setattr(module, name, interrupted)
    with pytest.raises(SystemExit):
        sv(command.format("resumed --jobs 2"))
    sv(command.format("resumed --jobs 3"))
    assert "resuming after iteration 2" in capsys.readouterr().err
    for path in Path("whole").glob("[a-z]*"):
        assert Path("resumed", path.name).read_bytes() == path.read_bytes()


def test_the_starter_recipe_takes_ivectors_from_its_config(corpus):
    systems = ["systems.xvector-plda=null", "systems.xvector-cosine=null", "systems.ivector-plda.extractor=ivector"]
    settings = [f"ivectors.ivector.{word}" for word in TINY_IVECTORS]
    settings.append("speech_detector=none")  # The detector removes much of a synthetic voice, which raises the EER.
    recipe("starter", [f"corpus.train={corpus}/speech", "corpus.held_out.share=0.3", *tiny(), *systems, *settings])
    [result] = json.loads(Path("exp/starter/results.json").read_text())
    assert result["system"] == "ivector-plda" and result["eer"] < 35
    sv("extract exp/starter/models/ivector exp/starter/data/eval from-audio speech_detector=none")
    np.testing.assert_equal(
        load("from-audio/embeddings.scp"), load("exp/starter/embeddings/ivector/eval/embeddings.scp")
    )
