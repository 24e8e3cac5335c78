"""The starter recipe, run as users run it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from sv.errors import UserError
from sv.runner import survey
from sv.runner.fingerprints import Fingerprints
from sv.stages.jobs import Jobs
from tests.helpers import ROOT, recipe, refusal, sv, tiny, write
from tests.tiny_recipes import starter_words

SCORES = "scores/xvector-plda/eval"


@pytest.fixture(scope="module")
def words(corpus):
    return starter_words(corpus)


@pytest.fixture(scope="module")
def finished(words, tmp_path_factory):
    work = tmp_path_factory.mktemp("finished")
    recipe("starter", ["--work", work, *words])
    return work


@pytest.fixture
def again(finished, words, capsys):
    """Runs in a copy of the finished work folder. Returns the outputs that were redone."""
    shutil.copytree(finished, "work", copy_function=shutil.copy)

    def run(*extra):
        capsys.readouterr()
        recipe("starter", ["--work", "work", *words, *extra])
        return re.findall(r"^  (\S+): (?!up to date)", capsys.readouterr().err, re.MULTILINE)

    return run


def start(words):
    command = [sys.executable, ROOT / "recipes/starter/run.py", "--work", "work", *words]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def wait_for(process, pattern):
    while not list(Path("work").glob(pattern)):
        assert process.poll() is None, "the run ended first"
        time.sleep(0.001)


def test_a_run_ends_with_results_and_a_self_contained_report(finished):
    results = json.loads((finished / "results.json").read_text())
    assert [(row["system"], row["trials"]) for row in results] == [("xvector-plda", "eval"), ("xvector-cosine", "eval")]
    assert results[0]["eer_interval"][0] <= results[0]["eer"] < 35
    assert re.findall(r'(?:src|href)="(.{5})', (finished / "report.html").read_text()) == ["data:"] * 2
    assert "steps: 40" in (finished / "config.yaml").read_text() and "torch" in (finished / "versions.yaml").read_text()


def test_a_copied_work_folder_is_up_to_date_and_stands_alone(again, finished):
    assert again() == []
    assert not any(str(finished) in scp.read_text() for scp in Path("work").rglob("*.scp"))


def test_a_back_end_setting_redoes_only_what_follows(again, finished):
    redone = again("systems.xvector-plda.backend.lda_dim=3")
    assert redone == [
        "backends/xvector-plda",
        SCORES,
        "metrics/xvector-plda/eval.json",
        "results.json",
        "verifiers/xvector-plda",
    ]
    assert Path("work", SCORES).read_text() != (finished / SCORES).read_text()


def test_a_forced_stage_with_the_same_result_stops_there(again):
    assert again("--force", "--stage", "6", "--stop-stage", "6") == ["backends/xvector-plda", "backends/xvector-cosine"]
    assert again() == []


def test_a_job_that_is_retried_after_its_work_does_not_redo_it(again):
    again()
    key = json.loads(Path("work/.state/backends%2Fxvector-cosine.record").read_text())["key"]
    work, before = Path("work").absolute(), Path("work/backends/xvector-cosine/backend.yaml").stat().st_mtime_ns
    step = ["train-backend", work / "embeddings/xvector/train", work / "backends/xvector-cosine"]
    for given, redone in ((key, False), ("another", True)):
        command = [sys.executable, "-m", "sv.runner.job", "error", work, given, "sv", *step]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            assert process.wait() == 0
        assert (Path("work/backends/xvector-cosine/backend.yaml").stat().st_mtime_ns != before) == redone


def test_a_damaged_ark_is_made_again(again):
    again()
    os.truncate(next(Path("work").glob("features/xvector/eval/feats.1.*")), 100)
    ark = next(Path("work").glob("embeddings/xvector/eval/embeddings.1.*"))
    ark.write_bytes(ark.read_bytes()[:-8] + bytes(8))
    assert again() == ["features/xvector/eval", "embeddings/xvector/eval"]


def test_what_a_power_cut_empties_is_made_again(again, finished):
    again()
    for name in (".state/digests.json", ".state/backends%2Fxvector-cosine.record", "metrics/xvector-plda/eval.json"):
        write(f"work/{name}", "")
    os.utime(f"work/{name}", ns=(0, (finished / name).stat().st_mtime_ns))
    assert again() == ["backends/xvector-cosine", "metrics/xvector-plda/eval.json"]


def test_an_edited_trial_list_is_kept_and_followed(again):
    again()
    lines = Path("work/data/trials").read_text().splitlines(keepends=True)[::2]
    write("work/data/trials", "".join(lines))
    assert {name.split("/")[0] for name in again()} == {"checks", "scores", "metrics", "results.json"}
    assert len(Path("work", SCORES).read_text().splitlines()) == len(lines)


def test_replaced_audio_is_noticed(corpus, capsys):
    shutil.copytree(corpus / "speech", "speech")
    words = ["--work", "work", "corpus.train=speech", *tiny("xvector")]
    recipe("starter", [*words, "--stop-stage", "2"])
    for folder in Path("speech").iterdir():
        shutil.copy(folder / "0/0.wav", folder / "0/1.wav")
    capsys.readouterr()
    recipe("starter", [*words, "--stop-stage", "2"])
    assert "audio/train: pack-audio" in capsys.readouterr().err


def test_starting_late_names_the_stage_to_run(again, words, capsys):
    changed = "extractors.xvector.training.steps=41"
    assert "start with --stage 4" in refusal(lambda: again("--stage", "6", changed))
    assert "start with --stage 1" in refusal(lambda: recipe("starter", ["--work", "new", "--stage", "3", *words]))
    capsys.readouterr()
    recipe("starter", ["--work", "work", "--list", *words, changed])
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == ["done"] * 3 + ["stale"] * 5


def test_a_logs_first_line_repeats_the_step(again, finished):
    again("--force", "--stage", "7", "--stop-stage", "7")
    command = Path(f"work/log/{SCORES}.log").read_text().splitlines()[0]
    Path("work", SCORES).unlink()
    sv(command.removeprefix("sv "))
    assert Path("work", SCORES).read_text() == (finished / SCORES).read_text()


def test_a_dry_run_prints_commands_and_writes_nothing(words, capsys):
    recipe("starter", ["--work", "work", "--dry-run", "--stop-stage", "1", *words])
    steps = [shlex.split(line)[1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert (
        steps == ["make-data", "hold-out", "screen-data", "make-trials", "check-setup", "check-trials"]
        and not Path("work").exists()
    )


@pytest.mark.parametrize(
    ("progress", "output"),
    [
        ("features/xvector/.train.partial/*/scratch/shard.3.json", "features/xvector/train"),
        ("models/.xvector.partial/*/scratch/checkpoint.safetensors", "models/xvector"),
    ],
)
def test_a_killed_run_goes_on_and_ends_with_the_same_scores(words, finished, progress, output):
    process = start(words)
    wait_for(process, progress)
    process.kill()
    assert process.wait() == -signal.SIGKILL and not Path("work", output).exists()
    kept = {
        path.name: path.stat().st_mtime_ns for path in Path("work").glob("features/*/.train.partial/*/*/*/feats.1.*")
    }
    recipe("starter", ["--work", "work", *words])
    assert Path("work", SCORES).read_text() == (finished / SCORES).read_text()
    if "features" in output:
        assert kept and kept == {name: Path("work", output, name).stat().st_mtime_ns for name in kept}
    else:
        assert "resuming from step" in Path(f"work/log/{output}.log").read_text()


def test_a_second_run_in_one_folder_is_refused(words):
    process = start(words)
    try:
        wait_for(process, "config.yaml")
        process.send_signal(signal.SIGSTOP)
        assert "another run" in refusal(lambda: recipe("starter", ["--work", "work", *words]))
    finally:
        process.kill()
        process.wait()


def test_mistakes_are_caught_before_any_long_stage(corpus):
    for number in range(12):
        shutil.copytree(corpus / f"speech/voice{number:03}", f"{'train' if number < 9 else 'eval'}/voice{number:03}")
    write("trials", "1 voice009/0/0.wav voice009/1/0.wav\n0 voice009/0/0.wav voice010/9/9.wav\n")
    Path("empty").mkdir()
    for message, extra in {
        "voice010/9/9.wav": "corpus.trials=trials",
        "speakers are in both": f"corpus.train={corpus}/speech",
        "nowhere": "sounds.musan=nowhere",
        "no audio files": "sounds.noise=empty",
        "too many": "extractors.xvector.features.num_mel_bins=400",
        "CUDA devices": "extractors.xvector.training.device=cuda:99",
        "only to be read": "--work=train/work",
        "did you mean xvector?": "systems.xvector-plda.extractor=xvectr",
    }.items():
        assert message in refusal(
            lambda extra=extra: recipe("starter", ["corpus.train=train", "corpus.eval=eval", extra])
        )
    assert not Path("exp/starter/audio").exists()


def test_changing_the_corpus_and_back_leaves_nothing_of_the_other(corpus, monkeypatch):
    for number in range(12):
        shutil.copytree(corpus / f"speech/voice{number:03}", f"{'train' if number < 9 else 'eval'}/voice{number:03}")
    write("eval/trials", "1 voice009/0/0.wav voice009/1/0.wav\n0 voice009/0/0.wav voice010/1/0.wav\n")
    write("eval/voice010/unused.wav", "junk")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for words in (["corpus.eval=~/eval"], [], ["corpus.eval=~/eval"]):
        recipe("starter", ["--work", "work", "--stop-stage", "1", "corpus.train=train", *words])
    assert Path("work/data/eval/utt2spk").read_text().count("\n") == 3
    assert Path("work/data/train/spk2utt").read_text().count("\n") == 9


def test_drawn_trials_avoid_unusable_files(corpus):
    shutil.copytree(corpus / "speech", "speech")
    for speaker in Path("speech").iterdir():
        write(speaker / "0/broken.wav", "")
    recipe("starter", ["--work", "work", "--stop-stage", "1", "corpus.train=speech", "max_dropped=0.2"])
    assert "broken" in Path("work/data/eval/dropped").read_text()
    assert "broken" not in Path("work/data/trials").read_text()


def test_a_folder_with_the_users_own_files_is_not_taken_over(words):
    write("data/train/utt2spk", "mine")
    assert "would be replaced" in refusal(lambda: recipe("starter", ["--work", ".", *words]))


def test_a_copied_recipe_runs_and_prefers_its_own_scripts(words):
    sv("new mine")
    write("mine/make-trials.py", (ROOT / "steps/make-trials.py").read_text().replace("settings))", "settings)[::2])"))
    subprocess.run([sys.executable, "mine/run.py", "--stop-stage", "1", *words], check=True)
    assert len(Path("exp/mine/data/trials").read_text().splitlines()) == (4 * 12 + 6 * 36) // 2
    assert "not empty" in refusal("new mine")


def test_names_stay_text_in_the_report():
    write("trials", "1 a b\n0 a c\n")
    write("scores", "a b 1\na c 0\n")
    sv("""evaluate trials scores --save e.json 'system=<script>$^$' 'trials=x"><b>'""")
    sv("report e.json results.json report.html --note <i>")
    page = Path("report.html").read_text()
    assert "&lt;script&gt;" in page and not re.search("<(script|b|i)>", page)


@pytest.mark.parametrize("error", [UserError, KeyboardInterrupt])
def test_shards_run_in_other_processes_and_their_errors_come_back(error):
    here = os.getpid()

    def work(number, shard):
        """Our first shard does not end until another process has come to help."""
        helped = Path(f"helped{min(0, shard[0])}")
        if os.getpid() != here:
            helped.touch()
            if -1 in shard:
                raise error("bad shard")
        deadline = time.monotonic() + 60
        while not helped.exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return [os.getpid(), sum(shard)]

    pids, sums = zip(*Jobs(2, Path()).map(work, range(100), "test", startup=0), strict=True)
    assert sum(sums) == 4950 and len(set(pids)) > 1
    Path("other").mkdir()
    with pytest.raises(error, match="bad shard"):
        list(Jobs(2, Path("other")).map(work, [-1] * 9, "test", startup=0))


@pytest.mark.parametrize("many", [2, 1000])
def test_remembered_fingerprints_see_every_change_that_fresh_ones_see(tmp_path, monkeypatch, many):
    monkeypatch.setattr(survey, "MANY_FOLDERS", many)
    corpus, work = tmp_path / "corpus", tmp_path / "work"
    names = [write(corpus / name, "sound") for name in ("a/1/x", "a/2/x", "b/1/x", "b/.hidden/x")]
    (corpus / "a/loop").symlink_to(corpus)
    write(work / "seen/wav.scp", "".join(f"{n} {name}\n" for n, name in enumerate(names[:3])))
    write(work / "unseen/wav.scp", f"0 {names[3]}\n1 {write(tmp_path / 'elsewhere', '')}\n")
    (work / ".state").mkdir()
    history = []
    for change in (
        lambda: None,
        lambda: os.utime(names[2], (1, 1)),
        lambda: names[3].write_text("other sound"),
        lambda: write("elsewhere", "sound"),
        lambda: write(corpus / "c/new", ""),
        names[0].unlink,
    ):
        change()
        remembered = Fingerprints(work)
        history.append(tuple(map(remembered.of, (corpus, work / "seen", work / "unseen"))))
        (work / ".state/digests.json").unlink(missing_ok=True)
        assert history[-1] == tuple(map(Fingerprints(work).of, (corpus, work / "seen", work / "unseen")))
        remembered.save()
    assert len(set(history)) == len(history)


def test_an_index_and_its_copy_ask_once_for_the_state_of_a_file(tmp_path, monkeypatch):
    sound = write(tmp_path / "sound", "")
    indexes = [write(tmp_path / folder / "wav.scp", f"a {sound}\n") for folder in ("kaldi", "work/data")]
    monkeypatch.setattr(os, "stat", stat := Mock(wraps=os.stat))
    assert len(set(map(Fingerprints(tmp_path / "work").of, indexes))) == 2
    assert [call.args[0] for call in stat.call_args_list].count(str(sound)) == 1
