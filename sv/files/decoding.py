"""From the bytes of an audio file to its samples. A file that cannot be used raises ValueError."""

import io
import re
import struct

import numpy as np
import soundfile

FULL_SCALE = 32768
WAV_HEADER_BYTES = 44
RATES = 1000, 384_000
MAX_CHANNELS = 256
MAX_SAMPLES = 1 << 31  # of all channels together
_UNSCALED = 256  # Float recordings may pass 1, but by this much only if they hold 16-bit values.
_STREAMED = 0x7FFF0000  # A writer that cannot seek puts a size at least this large in the header.
# What libsndfile logs about a file that ends early: WAV, AIFF, AU and Wave64, and then Ogg and RF64.
_TOO_LONG = re.compile(r"(?m)^ *(?:data|SSND|Data Size|riff) +: (\d+) \(should be")
_ENDS_EARLY = re.compile(
    "lacks an end-of-stream|Junk after the last page|does not match value from 'ds64' chunk of [1-9]"
)
_CUT_SHORT = "the file is cut short"

Decoded = tuple[np.ndarray, int]  # (samples, channels) and the rate


def decode(content: bytes) -> Decoded:
    """The content chooses the decoder, because extensions lie."""
    tag = _tag_bytes(content)
    head = content[tag : tag + 1024]
    if tag and head.startswith((b"RIFF", b"fLaC")):
        return decode(content[tag:])
    if head[:4] == b"RIFF" and len(head) > WAV_HEADER_BYTES:
        rate, size = int.from_bytes(head[24:28], "little"), len(content) - WAV_HEADER_BYTES
        if RATES[0] <= rate <= RATES[1] and size < _STREAMED and head.startswith(wav_header(rate, size)):
            # The commonest file needs no decoding.
            return np.frombuffer(content, "<i2", size // 2, WAV_HEADER_BYTES).astype(np.float32)[:, None], rate
    if head.startswith(b"NIST_1A"):
        return _decode_sphere(content)
    if head[4:8] == b"ftyp":
        return _decode_ffmpeg(content, "mp4", states_length=True)
    if tag or re.match(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", head):  # libsndfile stops at an estimated length.
        return _decode_ffmpeg(content, "mp3", states_length=bool(re.search(rb"\0(Xing|Info)\0", head)))
    return _decode_sndfile(content)


def wav_header(rate: int, size: int) -> bytes:
    """For `size` bytes of mono 16-bit samples."""
    fields = b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", size
    return struct.pack("<4sI8sIHHIIHH4sI", *fields)


def _tag_bytes(content: bytes) -> int:
    """The size of a leading ID3 tag, which may hold a picture."""
    return 10 + sum(byte << 7 * place for place, byte in enumerate(content[9:5:-1])) if content[:3] == b"ID3" else 0


def _check_size(length: int, channels: int, rate: int) -> None:
    if not RATES[0] <= rate <= RATES[1]:
        raise ValueError(f"its rate of {rate} Hz is not between {RATES[0]} and {RATES[1]}")
    if channels > MAX_CHANNELS:
        raise ValueError(f"it has {channels} channels, and the limit is {MAX_CHANNELS}")
    if length * channels > MAX_SAMPLES:
        raise ValueError(f"it has {length * channels:,} samples, and the limit is {MAX_SAMPLES:,}; split it")


def _decode_sndfile(content: bytes) -> Decoded:
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as sound:
            declared = _TOO_LONG.search(sound.extra_info)
            if (declared and int(declared[1]) < _STREAMED) or _ENDS_EARLY.search(sound.extra_info):
                raise ValueError(_CUT_SHORT)
            if sound.format == "FLAC" and sound.frames >> 62:  # Written to a pipe, so its length is unknown.
                return _decode_ffmpeg(content, "flac", states_length=False)
            _check_size(sound.frames, sound.channels, sound.samplerate)
            # See that the end exists before making room. Ogg's length comes from its last page, so it does.
            if sound.format != "OGG" and sound.frames * sound.channels > 16 * len(content):
                sound.seek(-1, soundfile.SEEK_END)
                sound.seek(0)
            samples, rate = sound.read(dtype="float32", always_2d=True), sound.samplerate
            if len(samples) < sound.frames:
                raise ValueError(_CUT_SHORT)
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string) from None
    return _scale(samples), rate


def _decode_sphere(content: bytes) -> Decoded:
    import desphere

    try:
        header = desphere.SphereHeader.parse(content)
        _check_size(header.sample_count, header.channel_count, header.sample_rate)
        # libsndfile reads no shorten, and FFmpeg no shorten-coded mu-law.
        if "shorten" in header.sample_coding:
            content = desphere.transcode_bytes(content)
    except (desphere.DesphereError, OverflowError) as error:
        raise ValueError(error) from None
    samples, rate = _decode_sndfile(content)
    if len(samples) < header.sample_count:
        raise ValueError(_CUT_SHORT)
    return samples, rate


def _decode_ffmpeg(content: bytes, container_format: str, states_length: bool) -> Decoded:
    import av

    blocks, length, rate = [], 0, 0
    try:
        with av.open(io.BytesIO(content), "r", format=container_format) as container:
            if not container.streams.audio:
                raise ValueError("it has no audio stream")
            stream, planar = container.streams.audio[0], av.AudioResampler(format="fltp")
            declared = float((stream.duration or 0) * (stream.time_base or 0) * states_length)
            for frame in container.decode(stream):
                length, rate = length + frame.samples, frame.sample_rate
                _check_size(max(length, int(declared * rate)), frame.layout.nb_channels, rate)
                blocks += [part.to_ndarray() for part in planar.resample(frame)]
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from None
    if not blocks or length / rate < declared - 0.25:  # The stated length may include the encoder's delay.
        raise ValueError(_CUT_SHORT)
    return _scale(np.concatenate(blocks, axis=1, dtype=np.float32).T), rate


def _scale(samples: np.ndarray) -> np.ndarray:
    """In place, from between -1 and 1."""
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    if not np.isfinite(peak):
        raise ValueError("it holds NaN or infinite samples")
    if peak > _UNSCALED:
        raise ValueError(f"its float samples reach {peak:g}, but full scale is 1")
    samples *= FULL_SCALE
    return samples
