"""The commands that open each fixture of release 0.2.0, and the outputs that are compared.

Paths are relative to the unpacked archive. `{out}` is the case's output directory, and `{settings}` stands for
additional settings of extract, verify, identify and enroll. expected.json holds 0.2.0's values by case name.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from tests.regression.archives import read_scp
from tests.regression.commands import run_command

ARCHIVE = Path(__file__).parent.parent / "fixtures/release_0_2_0/fixtures.tar.xz"
MAX_ENTRY_COUNT = 2  # of an scp file of frame-level outputs
FLOAT32 = "device=cpu precision=float32"
INFERENCE = f"{FLOAT32} {{settings}}"
GALLERY_MODELS = {
    "plda": "verifiers/plda",
    "cohort": "verifiers/cohort",
    "ivector": "verifiers/ivector",
    "wespeaker-resnet": "models/wespeaker-resnet",
    "wespeaker-ecapa": "models/wespeaker-ecapa",
}
EXTRACTORS = [
    *("tdnn", "tdnn-attentive", "tdnn-mqmha", "resnet", "resnet-bottleneck", "res2net", "ecapa"),
    *("wespeaker-resnet", "wespeaker-ecapa", "ivector-diagonal", "ivector-full"),
]
BACKENDS = ["cosine", "plda", "nda", "gb", "dplda", "nplda", "adapted-plda", "adapted-mean", "kaldi"]
VERIFIERS = ["uncalibrated", "plda", "cohort", "ivector", "recalibrated"]
SCORES, EMBEDDINGS, STDOUT = "scores", "result/embeddings.scp", "stdout"
CASES = {}  # name: (the output to compare, the commands)


def add_case(name, output, *commands):
    CASES[name] = output, commands


for name in EXTRACTORS:
    add_case(f"extract-{name}", EMBEDDINGS, f"extract models/{name} data/eval {{out}}/result --jobs 1 {INFERENCE}")
for name in BACKENDS:
    command = f"embeddings/eval embeddings/eval {{out}}/scores --backend backends/{name}"
    add_case(f"score-{name}", SCORES, f"score trials {command}")
    add_case(f"score-enrolled-{name}", SCORES, f"score lists/eval/trials {command} --enrolments lists/eval/enrolments")
for name in VERIFIERS:
    command = f"verify verifiers/{name} audio/eval/e0/0/0.wav"
    add_case(f"verify-target-{name}", STDOUT, f"{command} audio/eval/e0/1/0.wav --json {INFERENCE}")
    add_case(f"verify-nontarget-{name}", STDOUT, f"{command} audio/eval/e3/1/0.wav --json {INFERENCE}")
for name, model in GALLERY_MODELS.items():
    command = f"identify {model} {{out}}/galleries/{name}"
    add_case(f"identify-enrolled-{name}", STDOUT, f"{command} audio/eval/e1/1/0.wav --json {INFERENCE}")
    add_case(f"identify-unknown-{name}", STDOUT, f"{command} audio/eval/e3/1/0.wav --json {INFERENCE}")
    add_case(
        f"enroll-{name}",
        STDOUT,
        f"enroll {model} {{out}}/galleries/{name} e3 audio/eval/e3/0/0.wav {INFERENCE}",
        f"enroll {model} {{out}}/galleries/{name} e0 audio/eval/e0/2/0.wav {INFERENCE}",
        f"{command} audio/eval/e3/1/0.wav --json {INFERENCE}",
    )
for name in ("resnet", "ecapa"):
    add_case(
        f"identify-after-reimport-{name}",
        STDOUT,
        f"import-model checkpoints/{name} {{out}}/model",
        f"identify {{out}}/model galleries/wespeaker-{name} audio/eval/e1/1/0.wav --json {INFERENCE}",
    )
for name in ("diagonal", "full"):
    add_case(
        f"train-ivectors-on-ubm-{name}",
        SCORES,
        f"train-ivectors features/train {{out}}/model --ubm models/ubm-{name} rank=3 iterations=1 --jobs 1",
        f"extract {{out}}/model features/eval {{out}}/result --jobs 1 {INFERENCE}",
        "score trials {out}/result {out}/result {out}/scores",
    )
for name, split in {"global": "features", "local": "aligned"}.items():
    add_case(f"extract-jfa-{name}", EMBEDDINGS, f"extract-jfa models/jfa-{name} {split}/eval {{out}}/result --jobs 1")
for name, model, split in [
    ("global", "global", "features"),
    ("local", "local", "aligned"),
    ("weighted", "local", "aligned"),
]:
    command = f"score-jfa models/jfa-{model} backends/joint-density-{name} {split}/eval lists/eval {{out}}/scores"
    add_case(f"score-joint-density-{name}", SCORES, f"{command} --jobs 1")
for name in ("senones", "senones-pnorm"):
    command = f"make-posteriors models/{name} features/eval {{out}}/result --jobs 1 {FLOAT32}"
    add_case(f"posteriors-{name}", "result/post.scp", command)
for name, inputs in {
    "score": "scores/plda {out}/scores",
    "quality": "scores/asnorm {out}/scores --quality scores/quality",
    "fusion": "scores/plda scores/asnorm {out}/scores",
}.items():
    add_case(f"calibration-{name}", SCORES, f"apply-calibration calibrations/{name} {inputs}")
add_case(
    "extract-ivector-senones",
    EMBEDDINGS,
    f"extract models/ivector-senones features/eval {{out}}/result --posteriors posteriors/eval --jobs 1 {INFERENCE}",
)
add_case("score-gmm-ubm", SCORES, "score-gmm-ubm models/ubm-diagonal features/eval lists/eval {out}/scores --jobs 1")
add_case("align", "result/loglikes", "align models/aligner features/eval {out}/result --jobs 1")
add_case("align-words", "result/utt2prompt_score", "align-words models/hmm features/eval {out}/result --jobs 1")
add_case("fmllr", "result/feats.scp", "apply-fmllr models/fmllr features/eval {out}/result --jobs 1")
add_case(
    "bottleneck",
    "result/feats.scp",
    f"make-bottleneck models/senones-pnorm features/eval {{out}}/result --jobs 1 {FLOAT32}",
)
add_case(
    "masks",
    "result/wav.scp",
    f"beamform data/arrays {{out}}/result --model models/masks method=mvdr --jobs 1 {FLOAT32}",
)
add_case("uai", EMBEDDINGS, "apply-uai models/uai embeddings/eval {out}/result")
add_case(
    "fine-tune-from-stored-centers",
    "model/centres.safetensors",
    "pack-audio data/train {out}/packed sample_frequency=8000 --jobs 1",
    "fine-tune models/tdnn {out}/packed {out}/model --jobs 1 loss.sub_centres=2 augment.speeds=[1.0,0.9]"
    " training.steps=2 training.batch_size=8 training.min_frames=50 training.max_frames=50 training.optimiser=sgd"
    " training.learning_rate=1e-5 training.device=cpu training.precision=float32",
)


def unpack_fixtures(directory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")


def read_values(path):
    """Return the numbers of an output file as nested lists, by id."""
    if path.suffix == ".safetensors":
        return {key: array.tolist() for key, array in load_file(path).items()}
    if path.suffix == ".scp":
        entries = sorted(read_scp(path).items())
        if path.name != "embeddings.scp":
            entries = entries[:MAX_ENTRY_COUNT]
        return {key: array.astype(np.float64).round(6).tolist() for key, array in entries}
    keys, values = zip(*(line.rsplit(maxsplit=1) for line in path.read_text().splitlines()), strict=True)
    return {"ids": " ".join(keys), "values": list(map(float, values))}


def compute_case_values(name, output_directory, settings):
    """Run a case in the current directory, which holds the unpacked archive. Cases modify only copied galleries."""
    output, commands = CASES[name]
    shutil.copytree("galleries", output_directory / "galleries")
    for command in commands:
        stdout = run_command(command.format(out=output_directory, settings=settings))
    if output == STDOUT:
        return json.loads(stdout)
    return read_values(output_directory / output)
