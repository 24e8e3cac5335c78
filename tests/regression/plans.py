"""The `--dry-run` plan of every packaged config, and its record in tests/fixtures/plans.

After an intended change, `python -m tests.regression.plans` prints the differences and rewrites the records.
"""

import difflib
import io
import lzma
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from sv.files.config import BUNDLED
from sv.runner.recipe import run_recipe
from sv.runner.scripts import load_script

RECORD_DIRECTORY = Path(__file__).parent.parent / "fixtures/plans"
RECORD_COMMAND = "python -m tests.regression.plans"
TRACK3_CORPUS = "corpus.cnceleb2=cn2 corpus.cnceleb2_labelled=labelled corpus.cnceleb1=cn1"
ONE_CONDITION = "corpus.protocols=core corpus.conditions=[5] corpus.by_gender=[]"
# A recipe's config that cannot be planned alone, with the settings that it requires.
REQUIRED_SETTINGS = {"voxceleb/track3": TRACK3_CORPUS, "voxceleb/track3-small": TRACK3_CORPUS}
COMBINATIONS = {
    "starter/corpus": "corpus.train=train corpus.eval=eval sounds.musan=musan sounds.rirs_noises=rirs",
    "starter/ivector": "corpus.train=train systems.ivector-plda.extractor=ivector",
    "starter/8khz": "corpus.train=train systems.ivector-plda.extractor=ivector --conf 8khz",
    "rsr2015/small-own": "--conf small --conf own",
    "rsr2015/small-phrases": "--conf small --conf phrases",
    "voxceleb/small-xvectors": "--conf small --conf xvectors corpus.sitw=sitw sounds.musan=musan",
    "voxceleb/small-track3": f"--conf small --conf track3-small {TRACK3_CORPUS}",
}
# For each directory under conf/: a recipe, and arguments that pass {conf} to the steps of the printed stages.
STARTER_TRAINING = "--stage 4 --stop-stage 4"
IVECTOR_SYSTEM = "systems.xvector-plda.extractor=ivector systems.xvector-cosine=null"
SENONE_NETWORK = "acoustic.networks.pnorm.base={conf} acoustic.networks.pnorm.senones=4000"
SHARED_CONFIG_ARGUMENTS = {
    "acoustic": ("sre10", f"--stage 5 --stop-stage 5 {ONE_CONDITION} {SENONE_NETWORK}"),
    "backends": ("voices", "--stage 6 --stop-stage 6 systems.gb.backend.base={conf}"),
    "cluster": ("starter", f"{STARTER_TRAINING} --conf {{conf}}"),
    "features": ("starter", f"{STARTER_TRAINING} extractors.xvector.features.base={{conf}} {{required}}"),
    "ivectors": ("starter", f"--stage 3 --stop-stage 4 ivectors.ivector.base={{conf}} {IVECTOR_SYSTEM}"),
    "masks": ("voices", "--stage 8 --stop-stage 8 masks.bce.base={conf}"),
    "models": ("starter", f"{STARTER_TRAINING} extractors.xvector.base={{conf}}"),
    "systems": ("starter", "--stage 6 --stop-stage 7 systems.new.base={conf} systems.new.extractor=xvector"),
    "training": ("starter", f"{STARTER_TRAINING} extractors.xvector.base={{conf}}"),
    "tuning": ("voxceleb", "--stage 4 --stop-stage 4 tuned.resnet-lmft.base={conf} tuned.resnet-lmft.start=resnet"),
}


def list_plans():
    """Return (recipe, arguments) by plan name. Every YAML file under recipes/ and conf/ has a plan."""
    plans = {}
    for path in sorted(BUNDLED.glob("recipes/*/*.yaml")):
        name, arguments = f"{path.parent.name}/{path.stem}", ""
        if path.stem != "conf":
            arguments = f"--conf {path.stem} {REQUIRED_SETTINGS.get(name, '')}"
        plans[f"recipes/{name}"] = path.parent.name, arguments
    for name, arguments in COMBINATIONS.items():
        plans[f"recipes/{name}"] = name.partition("/")[0], arguments
    for path in sorted(BUNDLED.glob("conf/*/*.yaml")):
        name, required = f"{path.parent.name}/{path.stem}", ""
        if name == "features/vad":
            required = "extractors.xvector.features.kind=fbank"
        recipe, arguments = SHARED_CONFIG_ARGUMENTS[path.parent.name]
        plans[f"conf/{name}"] = recipe, arguments.format(conf=name, required=required)
    return plans


def compute_plan(recipe, arguments):
    """Return the output of --dry-run, with paths relative to the current directory."""
    stages = load_script(BUNDLED / "recipes" / recipe / "run.py")["stages"]
    with TemporaryDirectory() as directory, chdir(directory), redirect_stdout(io.StringIO()) as stdout:
        run_recipe(stages, ["--dry-run", "--work", "work", "--jobs", "1", *arguments.split()])
        return stdout.getvalue().replace(f"{Path.cwd()}/", "")


def get_record_path(name):
    return RECORD_DIRECTORY / f"{name}.txt.xz"


def list_recorded_names():
    paths = RECORD_DIRECTORY.rglob("*.txt.xz")
    return {path.relative_to(RECORD_DIRECTORY).as_posix().removesuffix(".txt.xz") for path in paths}


def read_record(name):
    if not get_record_path(name).exists():
        return ""
    return lzma.decompress(get_record_path(name).read_bytes()).decode()


def split_settings(plan):
    """Return the lines of `plan`, with each setting on its own line after the step's name and paths."""
    lines = []
    for command in plan.splitlines():
        arguments = command.split()
        lines.append(" ".join(argument for argument in arguments if "=" not in argument))
        lines += [f"    {arguments[1]}: {argument}" for argument in arguments if "=" in argument]
    return lines


def format_difference(name, expected, actual):
    lines = split_settings(expected), split_settings(actual)
    return "\n".join(difflib.unified_diff(*lines, f"{name} (recorded)", f"{name} (current)", n=2, lineterm=""))


def main():
    plans = list_plans()
    for name in sorted(list_recorded_names() - plans.keys()):
        print(f"{name}: removed")
        get_record_path(name).unlink()
    for name, (recipe, arguments) in plans.items():
        expected, actual = read_record(name), compute_plan(recipe, arguments)
        if actual == expected:
            continue
        if expected:
            print(format_difference(name, expected, actual))
        else:
            print(f"{name}: added")
        get_record_path(name).parent.mkdir(parents=True, exist_ok=True)
        get_record_path(name).write_bytes(lzma.compress(actual.encode()))


if __name__ == "__main__":
    main()
