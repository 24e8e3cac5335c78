"""For every packaged step with an output, the command lines whose results are recorded.

Paths are relative to the directory that step_inputs.py fills, and OUT is the case's output directory. Training
cases take a few float32 steps on the CPU, so that rounding differences between processors stay within the tolerance.
"""

from importlib.util import find_spec
from typing import NamedTuple

DEFAULT_TOLERANCE = 1e-4
TRAINING_TOLERANCE = 1e-3
# A bias that starts at zero holds only its updates. One ReLU input that rounds across zero changes those by 0.4%.
NEW_NETWORK_TOLERANCE = 2e-2
REQUIRED_MODULES = {"export": "onnxruntime"}


class Case(NamedTuple):
    arguments: str
    tolerance: float
    canonicalize: bool  # Ignore the signs of eigenvectors and the numbering of classes, which rounding can change.


CASES = {}  # step name: {case name: Case}


def add_case(command, name="default", tolerance=DEFAULT_TOLERANCE, canonicalize=False):
    step_name, arguments = command.split(maxsplit=1)
    if name in CASES.setdefault(step_name, {}):
        raise ValueError(f"{step_name} already has a case named {name}")
    CASES[step_name][name] = Case(arguments, tolerance, canonicalize)


def add_training_case(command, name="default", canonicalize=False):
    add_case(command, name, TRAINING_TOLERANCE, canonicalize)


def find_missing_module(step_name):
    module = REQUIRED_MODULES.get(step_name)
    if module and not find_spec(module):
        return module
    return None


RATE = "sample_frequency=8000"
FLOAT32 = "device=cpu precision=float32"
SOUNDS = "--babble packed/train --music sounds/noise --noise sounds/noise --rooms sounds/rooms"

# Corpora
add_case("local/cnceleb corpora/cnceleb OUT")
add_case("local/cnceleb corpora/cnceleb OUT --subset eval", "eval")
add_case("local/fisher corpora/fisher OUT")
add_case(
    "local/multisv corpora/voices corpora/multisv/trials.txt corpora/multisv/enroll.scp corpora/multisv/enroll.chmap"
    " corpora/multisv/test.scp corpora/multisv/test.chmap OUT"
)
add_case("local/prompted data/all eval OUT")
add_case("local/rsr2015 corpora/rsr2015 eval OUT")
add_case("local/rsr2015 corpora/rsr2015 background OUT", "background")
add_case("local/sitw corpora/sitw OUT")
add_case("local/sre corpora/sre/speaker_list sre2004 corpora/sre OUT")
add_case("local/sre10 corpora/sre10 OUT")
add_case("local/switchboard cellular1 corpora/switchboard OUT")
add_case(f"local/synthetic OUT speakers=2 sessions=1 utterances=1 {RATE}")
add_case("local/unlabelled audio/eval OUT")
add_case("local/voices corpora/voices OUT")
add_case("local/voices2019 corpora/voices2019 dev OUT")
add_case("local/voices2019 corpora/voices2019 eval OUT", "eval")
add_case("local/voxceleb corpora/voxceleb OUT --subset dev --without corpora/voxceleb/overlap.txt")
add_case("local/voxceleb corpora/voxceleb OUT --trials corpora/voxceleb/trials.txt", "trials")
add_case("local/voxsrc22 corpora/voxsrc/trials.txt corpora/voxceleb corpora/voxsrc OUT")

# Data directories and checks
add_case("make-data audio/eval OUT")
add_case("combine-data features/train features/eval OUT")
add_case("filter-data data/eval OUT --speakers speakers --exclude")
add_case("filter-data data/all OUT --trials trials", "trials")
add_case("hold-out data/all OUT/rest OUT/held-out")
add_case("sample-data data/eval OUT count=2")
add_case("split-data data/all 2 OUT")
add_case("make-trials data/eval OUT/trials targets=20 nontargets=30")
add_case(f"check-data data/train data/eval OUT/summary {RATE}")
add_case("check-lexicon data/train lexicon.txt OUT/summary")
add_case(f"check-setup OUT/summary --sounds audio/noise features.kind=fbank features.{RATE} {FLOAT32}")
add_case(f"check-trials data/train data/eval trials OUT/summary {RATE}")

# Audio and features. Settings are explicit, because test_recorded_plans.py covers the files under conf/.
add_case(f"pack-audio data/with-silence OUT {RATE}")
add_case("pack-audio data/eval OUT allow_upsample=true", "resampled")
add_case(f"pack-sounds audio/noise OUT {RATE}")
add_case(f"augment-data data/eval OUT {SOUNDS} {RATE} speeds=[0.9,1.0]")
add_case(f"simulate-rooms OUT count=2 {RATE}", tolerance=1e-3)
add_case(f"simulate-arrays OUT count=1 microphones=2 {RATE}", tolerance=1e-3)
add_case(f"simulate-trials data/eval OUT {SOUNDS} {RATE} copies=4 min_duration=0.6 corrupted=0.5")
add_case(f"make-features data/eval OUT kind=fbank {RATE} window_type=hamming subtract_mean=true", "fbank")
add_case(
    f"make-features data/eval OUT kind=mfcc {RATE} snip_edges=false delta_order=2 cmn_window=50 center=true vad=mark",
    "mfcc",
)
add_case(f"make-features data/eval OUT kind=fbank {RATE} speech_detector=silero", "silero")
add_case(f"screen-data data/with-silence OUT kind=fbank {RATE} vad=drop max_dropped=0.1")

# Networks
STEPS = "training.steps=3 training.device=cpu training.precision=float32 training.learning_rate=0.01"
BATCHES = f"{STEPS} training.batch_size=8 training.min_frames=50 training.max_frames=60"
EXTRACTOR = f"packed/train OUT features.kind=fbank features.{RATE} features.num_mel_bins=16 features.subtract_mean=true"
EXTRACTOR += f" network.embedding_dim=8 {BATCHES}"
RESIDUAL = "network.channels=2 network.blocks=[1,1,1,1] training.optimiser=sgd"
TDNN = f"train-extractor {EXTRACTOR} network.width=16 network.pooled_width=16"
add_case(f"{TDNN} {SOUNDS} loss.kind=am", "tdnn", NEW_NETWORK_TOLERANCE)
# The softmax head's batch norm makes a bias gradient zero. Adam would normalize its rounding error, so this uses SGD.
add_case(f"{TDNN} training.optimiser=sgd", "tdnn-softmax", NEW_NETWORK_TOLERANCE)
add_case(
    f"train-extractor {EXTRACTOR} network.kind=resnet {RESIDUAL} loss.kind=aam loss.sub_centres=2 loss.top_k=2"
    " augment.speeds=[0.9,1.0]",
    "resnet",
    NEW_NETWORK_TOLERANCE,
)
add_case(
    f"train-extractor {EXTRACTOR} network.kind=ecapa network.width=32 network.pooled_width=16"
    " network.pooling=attentive-context loss.kind=am training.optimiser=sgd training.steps=1",
    "ecapa",
    NEW_NETWORK_TOLERANCE,
)
TUNING = f"fine-tune models/tdnn packed/train OUT {BATCHES} loss.sub_centres=2"
add_training_case(f"{TUNING} {SOUNDS}")
add_training_case(f"{TUNING} --target packed/eval target.kind=apl target.batch_size=8 training.optimiser=sgd", "apl")
add_training_case(
    f"{TUNING} --target packed/eval --labels data/eval/utt2spk target.kind=ocl target.gate=true target.batch_size=8"
    " training.optimiser=sgd",
    "ocl",
)
add_case("import-model checkpoints/ecapa OUT")
add_case("export models/tdnn OUT/model.onnx")
for name in ("tdnn", "tdnn-attentive", "tdnn-mqmha", "resnet", "resnet-bottleneck", "res2net", "ecapa", "ivector-full"):
    add_case(f"extract models/{name} data/eval OUT {FLOAT32}", name)
add_case(f"extract models/ivector-senones features/eval OUT --posteriors posteriors/eval {FLOAT32}", "ivector-senones")

# Mixtures and acoustic models
add_case("train-ubm features/train OUT gaussians=4 diagonal_iterations=2 full_iterations=1")
add_case("train-ivectors features/train OUT --ubm models/ubm-full rank=3 iterations=2", canonicalize=True)
add_case(
    "train-ivectors features/train OUT --posteriors posteriors/train rank=3 iterations=1", "senones", canonicalize=True
)
# Rounding chooses among equivalent tree questions, so the aligner gets no splits and tie-senones covers them.
add_case(
    "train-aligner features/train lexicon.txt OUT senones=15 gaussians=2 dim=6 splice=1 monophone_iterations=2"
    " triphone_iterations=1",
    tolerance=TRAINING_TOLERANCE,
    canonicalize=True,
)
add_case("align models/aligner features/eval OUT")
add_case("tie-senones models/aligner features/train alignments/contexts OUT senones=20 min_count=20", canonicalize=True)
add_training_case(
    "train-fmllr features/train alignments/senones OUT dim=6 splice=1 rounds=1 fmllr_min_count=20 prior_frames=100"
    " fmllr_num_iters=3",
    canonicalize=True,
)
add_case("apply-fmllr models/fmllr features/eval OUT")
add_training_case(
    f"train-senones features/train alignments/senones OUT {STEPS} training.utterances=8"
    " network.splices=[[-1,0,1],[0]] network.width=12 network.bottleneck=4 training.steps=8"
)
add_case(f"make-posteriors models/senones features/eval OUT {FLOAT32}")
add_case(f"make-bottleneck models/senones-pnorm features/eval OUT --append features/eval {FLOAT32}")

# Prompted speech
JFA = "channel_rank=2 iterations=2"
LOCAL_JFA = "models/jfa-local backends/joint-density-local aligned/eval lists/eval"
add_case("train-word-hmm features/train models/ubm-diagonal OUT states=2 iterations=2")
add_case("align-words models/hmm features/eval OUT")
add_case("score-prompts lists/eval/trials aligned/eval OUT/scores")
add_case(f"train-jfa features/train models/ubm-diagonal OUT {JFA} vector=y speaker_rank=3", "global", canonicalize=True)
add_case(f"train-jfa aligned/train models/hmm OUT {JFA}", "local", canonicalize=True)
add_case("extract-jfa models/jfa-global features/eval OUT", "global")
add_case("extract-jfa models/jfa-local aligned/eval OUT", "local")
add_case("train-joint-density models/jfa-global features/train lists/train OUT full=true", "full", canonicalize=True)
add_case("train-joint-density models/jfa-local aligned/train lists/train OUT", "diagonal", canonicalize=True)
add_training_case(f"weigh-components {LOCAL_JFA} OUT")
add_case(f"score-jfa {LOCAL_JFA} OUT/scores --cohort aligned/train lists/train")
add_case("score-gmm-ubm models/ubm-diagonal features/eval lists/eval OUT/scores --cohort features/train lists/train")

# Microphone arrays
MASKS = f"train-masks packed/train OUT --rooms sounds/arrays --noise sounds/noise network.{RATE} network.shift=32"
MASKS += f" network.lstm=4 network.width=8 {STEPS} training.batch_size=2 training.microphones=2 training.seconds=0.5"
add_training_case(MASKS, "bce")
add_training_case(f"{MASKS} loss=mse training.optimiser=sgd", "mse")
add_case(f"beamform data/arrays OUT {RATE}", "delay-sum")
BEAMFORM = f"beamform data/arrays OUT --model models/masks {FLOAT32}"
add_case(f"{BEAMFORM} method=mvdr", "mvdr", tolerance=1e-3)
# The GEV filter is an eigenvector. With this small mask network, rounding changes its output by up to 1%.
add_case(f"{BEAMFORM} method=gev", "gev", tolerance=5e-2, canonicalize=True)
add_case(f"split-arrays data/arrays array-trials OUT {RATE}")
add_case("study-microphones study study/scores --save OUT/result.json --poor OUT/poor draws=20")

# Back ends
PAIRS = "lda_dim=4 pairs.steps=3 pairs.batch_size=32 pairs.count=500 pairs.learning_rate=0.01 pairs.device=cpu"
SCORE = "score trials embeddings/eval embeddings/eval OUT/scores"
add_case("train-backend embeddings/train OUT lda_dim=4", "plda", canonicalize=True)
add_case("train-backend embeddings/train OUT lda_dim=4 projection=nda nda_neighbours=3", "nda", canonicalize=True)
add_case("train-backend embeddings/train OUT scorer=cosine lda_dim=0 length_norm=false", "cosine")
for name in ("gb", "dplda", "nplda"):
    command = f"train-pairwise embeddings/train OUT --spk2gender data/train scorer={name} {PAIRS}"
    add_training_case(command, name, canonicalize=True)
add_case("adapt-backend backends/plda embeddings/eval OUT", "mean")
add_case("adapt-backend backends/plda embeddings/eval OUT method=plda", "plda", canonicalize=True)
add_case("export-backend backends/plda OUT")
add_case("apply-coral embeddings/train embeddings/eval OUT")
add_case("average-speakers embeddings/train OUT")
add_case("cluster embeddings/train OUT/utt2spk clusters=4")
add_training_case(
    "train-uai embeddings/train OUT steps=3 batch_size=16 width=8 speaker_dim=4 nuisance_dim=2 learning_rate=0.01"
    " device=cpu"
)
add_case("apply-uai models/uai embeddings/eval OUT")
add_case(
    "probe embeddings/train data/train OUT/result.json factors=[spk,gender] steps=5 batch_size=16 layers=1 width=8"
    " folds=3 learning_rate=0.05 device=cpu"
)
add_case(SCORE)
add_case(f"{SCORE} --backend backends/cosine --cohort embeddings/train top=10", "asnorm")
for name in ("plda", "gb", "dplda", "nplda"):
    command = "score lists/eval/trials embeddings/eval embeddings/eval OUT/scores --enrolments lists/eval/enrolments"
    add_case(f"{command} --backend backends/{name}", name)

# Calibration, packing and reports
EVALUATIONS = "evaluations/plda.json evaluations/asnorm.json OUT/results.json OUT/report.html"
add_case("measure-quality trials embeddings/eval embeddings/eval embeddings/train OUT/quality top=10")
add_training_case("train-calibration trials scores/plda scores/asnorm OUT --quality scores/quality penalty=0.01")
add_training_case("train-calibration trials scores/plda OUT --conditions conditions penalty=0.1", "conditions")
add_case("apply-calibration calibrations/quality scores/asnorm OUT/scores --quality scores/quality")
add_case("average-scores scores/plda scores/asnorm OUT/scores")
add_case("require-all scores/plda scores/asnorm OUT/scores")
add_case("make-submission scores/plda OUT/submission")
add_case(
    "pack-model models/tdnn OUT --backend backends/plda --cohort embeddings/train --calibration calibrations/quality"
)
add_training_case("calibrate verifiers/uncalibrated data/eval OUT device=cpu")
add_case("evaluate trials scores/plda --utt2spk data/eval/utt2spk --save OUT/result.json draws=20")
add_case(f"report {EVALUATIONS} --models models/tdnn")
add_case(f"report-tables {EVALUATIONS} OUT/tables.txt tables.main=[plda,asnorm]")
