"""Simulated rooms, by the image method (Allen and Berkley, 1979)."""

import numpy as np
import pyroomacoustics

HEIGHTS = (2.0, 5.0)  # m
ABSORPTION = (0.2, 0.8)
MAX_DISTANCE = 5.0  # m
REFLECTIONS = 24
MARGIN = 0.3  # m, from the walls and from the microphones


def simulate_response(rate: int, rng: np.random.Generator) -> np.ndarray:
    """A small or a medium room, with the ranges of Ko et al. (ICASSP 2017). The peak is 1."""
    sides = rng.uniform(*((2, 10) if rng.random() < 0.5 else (10, 30)), size=2)
    size = np.append(sides, rng.uniform(*HEIGHTS))
    absorption, microphones = rng.uniform(*ABSORPTION), rng.uniform(MARGIN, size - MARGIN, (1, 3))
    response = responses(size, absorption, place(size, microphones, rng)[None], microphones, rate)[0, 0]
    return (response / np.abs(response).max()).astype(np.float32)


def simulate_array(sources: int, microphones: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Responses (sources, microphones, taps) of a living room or office, with everything scattered."""
    size = rng.uniform((3, 3, 2.4), (9, 7, 3.5))
    listeners = rng.uniform(MARGIN, size - MARGIN, (microphones, 3))
    places = np.array([place(size, listeners, rng) for _ in range(sources)])
    return responses(size, rng.uniform(0.15, 0.6), places, listeners, rate).astype(np.float32)


def place(size: np.ndarray, microphones: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A point (3,) that is clear of all the microphones (microphones, 3), and within reach of one."""
    while True:
        point = rng.uniform(MARGIN, size - MARGIN)
        if MARGIN < np.linalg.norm(point - microphones, axis=1).min() < MAX_DISTANCE:
            return point


def responses(
    size: np.ndarray,
    absorption: float,
    sources: np.ndarray,
    microphones: np.ndarray,
    rate: int,
    reflections: int = REFLECTIONS,
) -> np.ndarray:
    """(sources, microphones, taps), of at most a second. Sizes and positions are in metres."""
    room = pyroomacoustics.ShoeBox(size, fs=rate, materials=pyroomacoustics.Material(absorption), max_order=reflections)
    for source in sources:
        room.add_source(source)
    room.add_microphone_array(microphones.T)
    pyroomacoustics.constants.set("num_threads", 1)  # The sum's rounding depends on the threads.
    room.compute_rir()
    taps = min(rate, max(len(response) for row in room.rir for response in row))
    padded = [[np.pad(response, (0, taps))[:taps] for response in row] for row in room.rir]
    return np.array(padded).swapaxes(0, 1)
