"""Minimal directory layouts of the corpora that the scripts in local/ read. Every audio file is a placeholder."""

import shutil
from itertools import product

from tests.regression.commands import write_lines

VOICES_SOURCES = [f"Lab41-SRI-VOiCES-src-sp000{speaker}-ch000001-sg0001" for speaker in (1, 2)]
VOICES_DISTANT = [
    f"Lab41-SRI-VOiCES-rm{speaker}-babb-sp000{speaker}-ch000002-sg0002-mc0{microphone}-lav-clo-dg090"
    for speaker, microphone in product((1, 2), (2, 4))
]
VOXCELEB_IDS = [f"id1000{speaker}/video{video}/00001.wav" for speaker, video in product((1, 2, 3), (1, 2))]
RSR2015_IDS = [
    f"{speaker}_{session}_{phrase}"
    for speaker in ("m001", "f001", "m101", "m102")
    for session, phrase in (("01", "061"), ("01", "062"), ("02", "064"), ("02", "065"))
]
AUDIO_FILES = [
    *(f"voxceleb/wav/{key}" for key in VOXCELEB_IDS),
    *(f"voxsrc/{name}.wav" for name in "abc"),
    *(f"cnceleb/data/id0000{speaker}/speech-0{session}-001.flac" for speaker, session in product((1, 2, 3), (1, 2))),
    *("cnceleb/eval/enroll/id00800-enroll.flac", "cnceleb/eval/test/id00800-speech-01-001.flac"),
    "cnceleb/eval/test/id00801-singing-01-001.flac",
    *(f"sitw/audio/{name}.flac" for name in "abc"),
    *(f"sre/data/{name}.sph" for name in ("jaaa", "jaab")),
    *(f"sre10/data/phonecall/{name}.sph" for name in ("taaa", "taab")),
    *(f"switchboard/data/sw_{call}.sph" for call in (40019, 41000, 41001)),
    "fisher/audio/fe_03_00001.sph",
    *(f"rsr2015/sph/{key[:4]}/{key}.sph" for key in RSR2015_IDS),
    *(f"voices/source-16k/train/{name}.wav" for name in VOICES_SOURCES),
    *(f"voices/source-16k/train/Lab41-SRI-VOiCES-src-sp000{speaker}-ch000002-sg0002.wav" for speaker in (1, 2)),
    *(f"voices/distant-16k/speech/train/{name}.wav" for name in VOICES_DISTANT),
    *(f"voices2019/sid_dev/{name}.wav" for name in VOICES_SOURCES + VOICES_DISTANT),
    *(f"voices2019/sid_eval/eval_{index}.wav" for index in range(3)),
]
TEXT_FILES = {
    "voxceleb/vox1_meta.csv": [
        "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet",
        *("id10001\tFirst\tm\tUSA\tdev", "id10002\tSecond\tf\tUSA\tdev", "id10003\tThird\tf\tUSA\ttest"),
    ],
    "voxceleb/overlap.txt": ["Second"],
    "voxceleb/trials.txt": [f"1 {VOXCELEB_IDS[0]} {VOXCELEB_IDS[1]}", f"0 {VOXCELEB_IDS[0]} {VOXCELEB_IDS[4]}"],
    "voxsrc/trials.txt": [f"1 {VOXCELEB_IDS[0]} a.wav", "0 a.wav b.wav", "1 b.wav c.wav"],
    "cnceleb/dev/dev.lst": ["id00001", "id00002"],
    "cnceleb/eval/lists/trials.lst": [
        "id00800-enroll test/id00800-speech-01-001.wav 1",
        "id00800-enroll test/id00801-singing-01-001.wav 0",
    ],
    "sitw/keys/meta.lst": ["audio/a.flac A male mic", "audio/b.flac A male mic", "audio/c.flac C female mic"],
    "sitw/keys/core-core.lst": ["100 audio/b.flac tgt", "100 audio/c.flac imp"],
    "sitw/keys/assist-core.lst": ["500 audio/b.flac tgt", "500 audio/c.flac imp"],
    "sitw/lists/enroll-core.lst": ["100 audio/a.flac"],
    "sitw/lists/enroll-assist.lst": ["500 audio/a.flac 0.1 0.9"],
    "sre/speaker_list": ["1 m sre2004 jaaa A", "2 f sre2004 jaaa B", "3 f sre2005 jaab A", "4 m sre2004 jaac A"],
    "sre10/train/coreext.trn": ["101 m phonecall/taaa.sph:A", "102 f phonecall/taaa.sph:B"],
    "sre10/keys/coreext.modelkey.csv": ["101,7001", "102,7002"],
    "sre10/keys/coreext-coreext.trialkey.csv": [
        "101,taab,a,target,Y,N,N,N,N,Y,N,N,N,N",
        "101,taab,b,nontarget,Y,N,N,Y,N,Y,N,N,N,N",
        "102,taab,b,target,Y,Y,N,N,N,Y,N,N,N,N",
        "102,taab,a,nontarget,N,N,N,N,N,Y,N,N,N,N",
    ],
    "switchboard/doc/swb_callstats.tbl": ["40019,1,2,M,F", "41000,1,2,M,F", "41001,3,1,F,M", "41002,3,2,F,F"],
    "fisher/doc/fe_03_p1_calldata.tbl": ["00001,20030101_000000,ENG01,2,2,11,m.a,0,4,3,12,f.a,0"],
    "fisher/trans/fe_03_00001.txt": [
        *("# fe_03_00001.sph", "0.10 0.40 A: hello [cough]", "0.40 0.70 B: (( uncertain ))", "0.70 1.00 B: yes")
    ],
    "rsr2015/key/part3/trn/3seq10_eval_m.trn": [
        f"{speaker}_01 male/{speaker}/{speaker}_01_061.sph,male/{speaker}/{speaker}_01_062.sph"
        for speaker in ("m101", "m102")
    ],
    "rsr2015/key/part3/ndx/seq5_testeval_m.ndx": [
        "6-8-2-5-0,m101_01,m101/m101_02_064.sph,Y,N,N,N",
        "6-8-2-5-0,m102_01,m101/m101_02_064.sph,N,N,Y,N",
        "6-8-2-5-0,m102_01,m102/m102_02_065.sph,N,Y,N,N",
        "6-8-2-5-0,m101_01,m102/m102_02_065.sph,N,N,N,Y",
    ],
    "voices/references/train_index.csv": [
        "index,filename,gender,transcript",
        *(f"{index},{name}.wav,{'MF'[index // 2]},some words" for index, name in enumerate(VOICES_DISTANT)),
    ],
    "multisv/trials.txt": ["enroll0 test0 tgt", "enroll0 test1 imp"],
    "multisv/enroll.scp": ["enroll0=source"],
    "multisv/enroll.chmap": [f"source={VOICES_SOURCES[0]}"],
    "multisv/test.scp": ["test0=first", "test1=second"],
    "multisv/test.chmap": [f"first={' '.join(VOICES_DISTANT[:2])}", f"second={' '.join(VOICES_DISTANT[2:])}"],
    "voices2019/lists/dev-enroll.lst": [f"model sid_dev/{VOICES_SOURCES[0]}.wav"],
    "voices2019/lists/dev-trial-keys.lst": [
        f"model sid_dev/{VOICES_DISTANT[0]}.wav tgt",
        f"model sid_dev/{VOICES_DISTANT[2]}.wav imp",
    ],
    "voices2019/lists/eval-enroll.lst": ["model sid_eval/eval_0.wav"],
    "voices2019/lists/eval.SID.trial-keys.lst": ["model eval_1.wav tgt", "model eval_2.wav imp"],
    "voices2019/lists/eval.SID.map": [
        *(f"eval_0 {VOICES_SOURCES[0]}", f"eval_1 {VOICES_DISTANT[0]}", f"eval_2 {VOICES_DISTANT[2]}")
    ],
}


def write_corpus_layouts(root, placeholder_audio):
    for name in AUDIO_FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(placeholder_audio, root / name)
    for name, lines in TEXT_FILES.items():
        write_lines(root / name, lines)
