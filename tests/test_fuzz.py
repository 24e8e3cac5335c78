"""Whatever is done to a valid file, its reader gives a result or a message, in little memory."""

import io
import tracemalloc
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from benchmarks.replicas import writing
from sv.errors import UserError
from sv.files import audio, config, kaldi_models
from sv.files.alignments import FrameTable, encode_alignment, encode_posteriors
from sv.files.ark import load_array, read_ark, write_array
from sv.files.datadir import DataDir
from sv.files.embeddings import read_embeddings
from sv.files.gallery import GalleryRows, read_gallery, write_gallery
from sv.files.lexicon import read_lexicon
from sv.files.tables import read_ids
from sv.files.trials import read_labelled_trials, read_quality, read_scores
from tests.helpers import write

MAX_BYTES = 100e6
PIECES = [
    *(bytes([byte]) for byte in b"\0\1\4\x7f\x80\xff \t\r\n,;:#\"'[]{}<>&*!|-.019"),
    *(number.to_bytes(4, "little", signed=True) for number in (0, -1, -(2**31), 2**31 - 1, 2**28)),
    *(b"nan", b"1e999", b"9" * 20, b"\xef\xbb\xbf", b"\xc2\xa0", b"!!int ", b"!!set ", b"\\UFFFFFFFF", b"[ ]"),
]
MATRIX = np.arange(36, dtype=np.float32).reshape(12, 3)
TONE = 0.3 * np.sin(np.arange(1500) / 5)
DATA_DIR = {
    "wav.scp": "r r.wav\ns sox s.wav |\n",
    "segments": "u r 0 1.5\nv s 0.5 -1 1\n",
    "utt2spk": "u x\nv y\n",
    "spk2gender": "x m\ny f\n",
    "reco2file_and_channel": "r r A\ns s B\n",
}


@st.composite
def damaged(draw, content):
    """A few insertions, replacements and cuts, of which half are in the header."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, min(48, len(content))) | st.integers(0, len(content)))
        piece = draw(st.sampled_from(PIECES) | st.binary(max_size=8))
        content = content[:start] + piece + content[start + draw(st.sampled_from([len(piece)] * 4 + [0, 5, 10**6])) :]
    return content


def fuzz(path, read, content=None):
    path = write(path, content) if content else Path(path)
    read(path)

    @settings(max_examples=100, suppress_health_check=list(HealthCheck))
    @given(damaged(path.read_bytes()))
    def attempt(content):
        path.write_bytes(content)
        tracemalloc.start()
        try:
            read(path)
        except (UserError, FileNotFoundError, IsADirectoryError):  # An scp may now name another file.
            pass
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < MAX_BYTES

    attempt()


@pytest.mark.parametrize("options", [{}, {"text": True}, *({"compression_method": method} for method in (2, 3, 5))])
def test_archives(options):
    kaldiio.save_ark("a.ark", {"a": MATRIX, "b": MATRIX[:2]}, **options)
    fuzz("a.ark", lambda path: list(read_ark(path)))


@pytest.mark.parametrize("name", ["a.ark", "a.scp"])
def test_embeddings(name):
    kaldiio.save_ark("a.ark", {"a": MATRIX[0], "b": MATRIX[1]}, scp="a.scp")
    fuzz(name, lambda _: read_embeddings(Path("a.scp")))


def test_ranges():
    kaldiio.save_ark("a.ark", {"a": MATRIX})
    fuzz("range", lambda path: load_array(f"a.ark:2[{path.read_text('latin-1')}]".replace("\0", ""), Path()), "1:9,0:1")


def test_alignments_and_posteriors():
    table = FrameTable(write("a.scp", "u a.ark:0\n"), "")
    fuzz("a.ark", lambda _: table.senones("u"), encode_alignment(np.arange(5)))
    fuzz("a.ark", lambda _: table.posteriors("u", 3).toarray(), encode_posteriors(csr_array(MATRIX[:3] / 9)))


def binary_model(*items):
    file = io.BytesIO()
    for item in (b"\0B", *items):
        file.write(item) if isinstance(item, bytes) else write_array(file, item)
    return file.getvalue()


TRIANGLE = b"FP \4\2\0\0\0" + np.float32([2, 1, 2]).tobytes()
MODELS = [
    ("plda", binary_model(b"<Plda> ", np.ones(2), np.eye(2), np.ones(2), b"</Plda> ")),
    ("plda", "<Plda>  [ 1 2 ]\n [\n 1 0\n 0 1 ]\n [ 2 1 ]\n</Plda> "),
    ("gmm", "<DiagGMM> <WEIGHTS> [ 1 ] <MEANS_INVVARS> [\n 1 2 ] <INV_VARS> [\n 1 1 ] </DiagGMM>"),
    (
        "gmm",
        binary_model(b"<FullGMM> <WEIGHTS> ", np.ones(1), b"<MEANS_INVCOVARS> ", np.ones((1, 2)), b"<INV_COVARS> ")
        + TRIANGLE
        + b"</FullGMM> ",
    ),
    (
        "ivector_extractor",
        "<IvectorExtractor> <w> [ ] <M> 1 [\n 1 2\n 3 4 ] "
        "<SigmaInv> [\n 2\n 1 2 ] <IvectorOffset> 9 </IvectorExtractor>",
    ),
]


@pytest.mark.parametrize(("kind", "content"), MODELS, ids=[kind for kind, _ in MODELS])
def test_kaldi_models(kind, content):
    def read(path):
        assert all(array.ndim and np.isfinite(array).all() for array in getattr(kaldi_models, f"read_{kind}")(path))

    fuzz("model", read, content)


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_labelled_trials, "1 a b\n0 a c\n1 d e\n"),
        (read_scores, 'enrol,test,score\n"a",b,0.5\na,c,-1\n'),
        (read_quality, "a b 1 2 3 4 5 6\n"),
        (read_ids, "a,x\nb,y\n"),
        (read_lexicon, ";;; CMU\nA 1.0 AH # article\nA(2) EY\n"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_lists(read, text):
    fuzz("list", read, text)


@pytest.mark.parametrize("name", DATA_DIR)
def test_data_dirs(name):
    def read(path):
        data = DataDir.read(path.parent)
        assert len(data.subset(data.utt2spk).utterances()) == len(data.utt2spk)

    for table, text in DATA_DIR.items():
        write(f"data/{table}", text)
    fuzz(f"data/{name}", read)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yaml", 'a: &x {b: [1, "2"]}\nc: *x\nd:\n  base: features/vad\n'), ("a.conf", "--num-ceps=3 # few\n--vad-x\n")],
    ids=["yaml", "conf"],
)
def test_settings(name, text):
    fuzz(name, lambda path: config.load([str(path)]), text)


@pytest.mark.parametrize("name", ["a.wav", "float.wav", "a.flac", "a.sph", "a.ogg", "a.mp3", "a.m4a"])
def test_audio(name):
    def read(path):
        samples, rate = audio.load(str(path))
        assert samples.size and np.isfinite(samples).all() and 1000 <= rate <= 384_000

    if options := {"float.wav": {"subtype": "FLOAT"}, "a.sph": {"format": "NIST"}}.get(name):
        soundfile.write(name, TONE, 16000, **options)
    else:
        writing.write(Path(name), TONE)
    fuzz(name, read)


def test_audio_in_an_archive():
    fuzz("a.ark", lambda _: audio.load("a.ark:2"), b"a " + audio.encode_wav(TONE * 999, 8000))


def test_galleries():
    rows = GalleryRows(["Ann", "Bo"], MATRIX[:2], MATRIX[0, :2], np.array([4000.0, 8000.0]), ["silero", None])
    write_gallery(Path("gallery"), "digest", rows)
    fuzz("gallery", lambda path: read_gallery(path)[1].select_rows([1]))
