"""What each loader of training examples adds to memory, beside a pack's index. Linux only."""

import re
import sys
from pathlib import Path

import numpy as np
import torch

from sv.files import config
from sv.files.ark import write_entry
from sv.files.audio import encode_wav
from sv.files.packs import LENGTHS, Pack
from sv.files.tables import read_table, write_table
from sv.methods.networks.examples import Examples
from sv.methods.networks.settings import Extractor
from sv.stages.augment import open_augmenter

WORKERS, STEPS = 4, 200


def private_gigabytes(process: int) -> float:
    found = re.search(r"Private_Dirty:\s*(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())
    assert found
    return int(found[1]) * 1024 / 1e9


def main(utt2spk: Path) -> None:
    """Every utterance of the pack is the same recording."""
    (folder := Path("pack").absolute()).mkdir()
    with (folder / "wav.ark").open("wb") as ark:
        offset = write_entry(ark, "any", encode_wav(np.random.default_rng(0).normal(0, 1000, 128_000), 16000))
    speakers = read_table(utt2spk)
    for name, value in (("wav.scp", f"{ark.name}:{offset}"), (LENGTHS, 128_000)):
        write_table(folder / name, dict.fromkeys(speakers, value))
    write_table(folder / "utt2spk", speakers)
    settings = Extractor.parse(config.load(["models/resnet34"], ["training.batch_size=32"]))
    speech = Pack(folder, 16000)
    examples = Examples(speech, speech.speakers, open_augmenter(settings.augment, {}, 16000), settings)
    loader = torch.utils.data.DataLoader(
        examples, None, sampler=range(2 * STEPS), num_workers=WORKERS, multiprocessing_context="fork"
    )
    for step, _ in enumerate(loader):
        if step == STEPS:
            print(max(private_gigabytes(child.pid or 0) for child in torch.multiprocessing.active_children()))
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
