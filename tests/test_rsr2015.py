"""The rsr2015 recipe, on a tiny replica whose digits are pairs of synthetic vowels."""

import json
import shutil
import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from benchmarks.boundaries import accuracy
from sv.files.datadir import DataDir
from sv.files.models import read_arrays
from sv.files.tables import read_table
from sv.files.trials import read_trials
from sv.methods.mixtures import jfa
from sv.stages import enrolled, joint_density
from sv.stages.jfa import JfaModel
from tests.helpers import ROOT, commands, load, recipe, refusal, scores, sv, write
from tests.tiny_recipes import rsr2015_replica, rsr2015_words, tiny_jfa

ROWS = ["gmm-ubm", "y-global", "y-local", "z-global", "z-local", "z-local-components", "embedding", "fusion"]


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    return rsr2015_replica(tmp_path_factory.mktemp("replica"))


@pytest.fixture(scope="module")
def work(replica, tmp_path_factory):
    work = tmp_path_factory.mktemp("rsr2015")
    recipe("rsr2015", ["--work", work, *rsr2015_words(replica)])
    return work


def eers(work, trials):
    rows = json.loads((work / "results.json").read_text())
    assert all("eer_interval" in row for row in rows)
    return {row["system"]: row["eer"] for row in rows if row["trials"] == trials}


def test_the_recipe_tells_speakers_and_prompts_apart(work, replica):
    speakers, replays = eers(work, "impostor-correct"), eers(work, "target-wrong")
    assert list(speakers)[: len(ROWS)] == ROWS and eers(work, "impostor-wrong-female")
    assert max(speakers["gmm-ubm"], speakers["z-local"], speakers["fusion"]) < 25
    assert replays["prompt"] < 5 < 30 < replays["fusion"] and replays["fusion+prompt"] < replays["fusion"] / 2
    assert accuracy(replica.parent / "truth.ctm", work / "aligned/eval/ctm")["cuts"] > 95


def test_the_readmes_steps_give_the_recipes_scores(work):
    tiny = {"make-features": ["num_ceps=10", "delta_order=0"], "score-jfa": ["cohort_size=30"]}
    Path("WORK").symlink_to(work)
    for name in ("DATA_DIR", "LISTS"):
        Path(name).symlink_to(work / "data/eval")
    for program, *words in commands(ROOT / "recipes/rsr2015/README.md"):
        if program == "sv":
            sv(" ".join(words + tiny.get(words[0], [])))
    for made, system in (("speakers", "z-local"), ("prompts", "prompt-raw")):
        assert scores(made) == pytest.approx(scores(work / "scores" / system / "eval"), abs=1e-3)


def test_the_sets_follow_the_protocol(work):
    sets = {name: DataDir.read(work / "data" / name) for name in ("background", "dev", "eval")}
    assert [sorted(data.spk2utt) for data in sets.values()] == [
        ["f001", "f002", "m001", "m002"],
        ["f048", "f049", "m051", "m052"],
        ["f095", "f096", "m101", "m102"],
    ]
    text, audio = sets["eval"].tables["text"], sets["eval"].tables["wav.scp"]
    assert text["m102_02_064"] == "6 8 2 5 0"
    assert read_table(work / "data/eval/enrolments")["m101_04"] == "m101_04_061 m101_04_062 m101_04_063"
    for name in ("background", "eval"):
        for model, test, target in read_trials(work / "data" / name / "trials").rows():
            assert target == (model[:4] == test[:4] and "@" not in test) and test[5:7] not in ("01", "04", "07")
    for key in filter(lambda key: "@" in key, text):
        said, asked = key.split("@")
        assert text[key] == asked.replace("-", " ") != text[said] and audio[key] == audio[said]


def test_nothing_is_fitted_on_the_evaluation_speakers(work):
    """Each log starts with its step's command line."""
    for log in [*work.glob("log/models/*"), *work.glob("log/backends/*")]:
        words = log.read_text().splitlines()[0].split()
        used = {part for word in words for part in Path(word).parts[-2:]} & {"background", "dev", "eval"}
        assert used == {"dev" if words[1] in ("train-calibration", "weigh-components") else "background"}, words
    assert (work / "log/backends/fusion.log").exists()


def test_s_norm_uses_the_cohort_of_the_same_gender(work):
    """Against raw scores of every model and test, from a data dir that holds both sets."""
    sv(f"combine-data {work}/aligned/eval {work}/aligned/background both")
    write(
        "lists/enrolments", "".join((work / f"data/{name}/enrolments").read_text() for name in ("eval", "background"))
    )
    cohort = read_trials(work / "data/background/trials").rows()
    models, tests = (sorted({row[side] for row in cohort if row[0][0] == "f"}) for side in (0, 1))
    pairs = [("f095_01", test) for test in ["f096_02_064", *tests]] + [(model, "f096_02_064") for model in models]
    write("lists/trials", "".join(f"{model} {test}\n" for model, test in pairs))
    system = f"{work}/models/z-global {work}/backends/z-global"
    sv(f"score-jfa {system} both lists raw")
    (raw,), z, t = np.split(scores("raw"), [1, 1 + len(tests)])
    write("lists/trials", "m101_01 m101_02_064\nf095_01 f096_02_064\n")
    peers = f"{work}/aligned/background {work}/data/background"
    sv(f"score-jfa {system} {work}/aligned/eval lists normalised --cohort {peers}")
    expected = ((raw - z.mean()) / z.std() + (raw - t.mean()) / t.std()) / 2
    assert scores("normalised")[1] == pytest.approx(expected, abs=1e-3)


def calls_to_resume(monkeypatch, module, name, command):
    """How often a function is called in all, if its second call fails and the command is given again."""
    calls, real = [], getattr(module, name)

    def failing(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise OSError("the disk is full")
        return real(*arguments)

    monkeypatch.setattr(module, name, failing)
    refusal(command)
    sv(command)
    return len(calls)


def test_scoring_resumes(work, monkeypatch):
    monkeypatch.setattr(enrolled, "BLOCK", 100)
    command = f"score-gmm-ubm --jobs 1 {work}/models/ubm {work}/aligned/eval {work}/data/eval"
    sv(f"{command} whole")
    blocks = -(-read_trials(work / "data/eval/trials")["test"].n_unique() // enrolled.BLOCK)
    assert calls_to_resume(monkeypatch, enrolled, "score", f"{command} resumed") == blocks + 1
    assert Path("resumed").read_text() == Path("whole").read_text()


def test_jfa_training_resumes_and_ignores_the_number_of_jobs(work, monkeypatch):
    command = f"train-jfa {work}/aligned/dev {work}/models/hmm channel_rank=2 speaker_rank=2 update_diagonal=true"
    sv(f"{command} whole iterations=2 --jobs 2")
    assert calls_to_resume(monkeypatch, jfa, "improve", f"{command} resumed iterations=2 --jobs 1") == 3
    assert JfaModel.load(Path("resumed")).tag == JfaModel.load(Path("whole")).tag


def test_local_vectors_have_a_unit_part_for_each_word_said(work):
    write("ids", "m101_02_064\n")
    sv(f"filter-data {work}/features/eval one --utterances ids")
    sv(f"align-words {work}/models/hmm one aligned")
    sv(f"extract-jfa {work}/models/y-local aligned vectors")
    lengths = np.linalg.norm(load("vectors/embeddings.scp")["m101_02_064"].reshape(10, 3), axis=1)
    np.testing.assert_allclose(lengths, np.isin(range(10), [6, 8, 2, 5, 0]) * 3**0.5, atol=1e-5)
    weights = read_arrays(work / "backends/z-local-components", "joint-density")["weights"]
    assert weights.shape == (10, 16) and weights.std() > 0 and JfaModel.load(work / "models/z-local").shape == (10, 160)


def test_mistakes_are_named(work, monkeypatch):
    data, lists = work / "aligned/eval", work / "data/eval"
    local = f"score-jfa {work}/models/z-local {work}/backends"
    assert "was not trained for the model" in refusal(f"{local}/z-global {data} {lists} out")
    assert "use sv align-words" in refusal(f"{local}/z-local {work}/features/eval {lists} out")
    assert "both the cohort and the evaluation" in refusal(
        f"{local}/z-local {data} {lists} out --cohort {data} {lists}"
    )
    monkeypatch.setattr(joint_density, "MAX_TERMS", 159)
    assert "10 words times 16 Gaussians" in refusal(
        f"weigh-components {work}/models/z-local {work}/backends/z-local {data} {lists} out"
    )
    assert "needs utterances that" in refusal(f"{local}/z-local {work}/aligned/dev {lists} out")
    write("ids", "m101_02_064\n")
    sv(f"filter-data {work}/features/eval one --utterances ids")
    for text, message in (("6 eight", "has 'eight'"), ("", "no prompt for m101"), ("1 " * 900, "too short")):
        write("one/text", f"m101_02_064 {text}\n")
        assert message in refusal(f"align-words {work}/models/hmm one out")
    assert "add --conf phrases" in refusal(lambda: recipe("rsr2015", ["corpus.part=1"]))
    assert "fusions.fusion: no system called z-local" in refusal(lambda: recipe("rsr2015", ["systems.z-local=null"]))


def test_keys_are_read_as_people_save_them(work, replica):
    shutil.copytree(replica.parent / "RSR2015/key", "corpus/key")
    Path("corpus/sph").symlink_to(replica.parent / "RSR2015/sph")
    index, models = (Path("corpus/key/part3", name) for name in ("ndx/seq5_testeval_m.ndx", "trn/3seq10_eval_m.trn"))
    rows = index.read_text()
    write(index, "\ufeffprompt,model,test,TC,TW,IC,IW\r\n" + rows.upper().replace(",", "\t").replace("\n", "\r\n\r\n"))
    write(models, "\ufeff" + models.read_text().replace("/", "\\").replace(",", ", ") + ",,\n")
    sv("local/rsr2015 corpus eval data")
    for name in ("trials", "enrolments", "text"):
        assert Path("data", name).read_text() == (work / "data/eval" / name).read_text()
    for row, message in {
        "6-8-2-5-0,m101_01,m101/m101_02_064.sph,Y,N,Y,N": f"line {rows.count(chr(10)) + 1}: expected a prompt",
        "6-8-2-5-0,m109_01,m101/m101_02_064.sph,N,N,Y,N": "does not enrol m109_01",
        "6-8-2-5-0,m101_01,m109/m109_02_064.sph,N,N,Y,N": "no audio of part 3 for m109_02_064",
        "6-8-2-5-1,m101_01,m101/m101_02_064.sph,Y,N,N,N": "which its flags contradict",
        "1-1-1-1-1,m101_01,m102/m102_02_064.sph,N,Y,N,N": "which its flags contradict",
        "6-8-2-5-0,m101_01,m101/m101_02_064.sph,N,N,Y,N": "m101_01 m101_02_064 has two different",
    }.items():
        write(index, rows + row)
        assert message in refusal("local/rsr2015 corpus eval data")
    for path in index.parent.glob("*eval*"):  # Without wrong prompts in the keys, each test gets one.
        write(path, "".join(row for row in rows.splitlines(True) if row.endswith(("Y,N,N,N\n", "Y,N\n"))))
    index.with_name("seq5_testeval_f.ndx").unlink()
    assert "has no partner" in refusal("local/rsr2015 corpus eval data")
    models.with_name("3seq10_eval_f.trn").unlink()
    sv("local/rsr2015 corpus eval data")
    assert read_trials(Path("data/trials-target-wrong"))["target"].mean() == 0.5


def test_pass_phrases_run_with_the_global_systems(replica):
    """Two phrases of part I, whose audio is borrowed from part III."""
    speakers = {"background": ["m001", "m002"], "dev": ["m051", "m052"], "eval": ["m101", "m102"]}
    for name, own in speakers.items():
        files = {(s, n, p): f"male/{s}/{s}_{n:02}_{p:03}.sph" for s, n, p in product(own, range(1, 10), (1, 2))}
        for (_, _, phrase), file in files.items():
            Path("corpus/sph", file).parent.mkdir(parents=True, exist_ok=True)
            Path("corpus/sph", file).symlink_to(replica.parent / "RSR2015/sph" / f"{file[:-7]}{60 + phrase:03}.sph")
        models, flags = list(product(own, (1, 2))), ("Y,N,N,N", "N,Y,N,N", "N,N,Y,N", "N,N,N,Y")
        rows = [f"{s}_{p} " + ",".join(files[s, n, p] for n in (1, 4, 7)) for s, p in models]
        write(f"corpus/key/part1/trn/3sesspwd_{name}_m.trn", "\n".join(rows))
        rows = [
            f"{claimed}_{asked},{file},{flags[2 * (claimed != speaker) + (asked != phrase)]}"
            for (claimed, asked), ((speaker, session, phrase), file) in product(models, files.items())
            if session % 3 != 1
        ]
        write(f"corpus/key/part1/ndx/3sess-pwd_{name}_m.ndx", "\n".join(rows))
    settings = ["corpus.rsr2015=corpus", "genders=[]", "trial_types=[impostor-correct,target-wrong]"]
    recipe(
        "rsr2015", ["--work", "work", "--jobs", 1, "--conf", "phrases", *settings, *tiny_jfa("y-global", "z-global")]
    )
    found = eers(Path("work"), "impostor-correct")
    assert list(found)[:3] == ["gmm-ubm", "y-global", "z-global"] and found["gmm-ubm"] < 30
    assert len(read_trials(Path("work/data/eval/trials-target-wrong"))) == 2 * 4 * 6
    index = Path("corpus/key/part1/ndx/3sess-pwd_eval_m.ndx")
    rows = index.read_text()
    for old, new in (("N,N,N,Y", "N,Y,N,N"), ("N,Y,N,N", "Y,N,N,N")):
        write(index, rows.replace(old, new))
        assert "its flags contradict" in refusal("local/rsr2015 corpus eval data --part 1")


def test_a_corpus_of_ones_own_needs_only_text(replica):
    names = ["null", "eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun"]
    tables = {"wav.scp": {}, "utt2spk": {}, "text": {}}
    for line in (replica.parent / "truth.ctm").read_text().splitlines():
        stem, *_, digit = line.split()
        if stem[0] == "m" and stem[5:7] <= "04" and stem[8:] <= "066":
            key = stem.replace("_", "/")
            tables["wav.scp"][key] = str(replica.parent / f"RSR2015/sph/male/{stem[:4]}/{stem}.sph")
            tables["utt2spk"][key] = stem[:4]
            word = names[int(digit)].upper() if stem[6] == "2" else names[int(digit)]
            tables["text"][key] = f"{tables['text'].get(key, '')} {word}"
    DataDir(tables).write(Path("mine"))
    settings = ["corpus.data=mine", "trial_types=[impostor-correct,target-wrong]", "hmm.states=2", "hmm.iterations=3"]
    settings += [*tiny_jfa("z-local"), *(f"systems.{name}=null" for name in ROWS[1:4])]
    settings += ["fusions.fusion=[gmm-ubm,z-local]", "fusions.fusion-embedding=null", "embedding=null"]
    recipe("rsr2015", ["--work", "work", "--jobs", 1, "--conf", "own", *settings])
    assert eers(Path("work"), "target-wrong")["prompt"] < 15
    assert list(read_table(Path("work/aligned/eval/words.txt"))) == sorted(names)
    models = read_table(Path("work/data/eval/enrolments"))
    sessions = {key[:7] for keys in models.values() for key in keys.split()}
    assert len(models) == 4 and not sessions & {test[:7] for test in read_trials(Path("work/data/eval/trials"))["test"]}


def test_a_wrong_prompt_is_never_the_right_one_spelt_another_way():
    spellings = ["f\u00fcnf acht", unicodedata.normalize("NFD", "F\u00dcNF\tAcht"), "acht neun"]
    keys = {f"s{s}/{session}/{n}": spellings[n] for s, session, n in product(range(6), range(3), range(3))}
    write("mine/text", "\ufeff" + "".join(f"{key}\t{text} \r\n" for key, text in keys.items()))
    write("mine/utt2spk", "".join(f"{key} {key[:2]}\r\n" for key in keys))
    sv("local/prompted mine eval data")
    replays = [key.split("@") for key in read_table(Path("data/text")) if "@" in key]
    assert len(replays) == 12
    assert {(said[-1], asked) for said, asked in replays} == {
        ("0", "acht-neun"),
        ("1", "acht-neun"),
        ("2", "fünf-acht"),
    }
