"""The network of Silero VAD 6 (Silero Team, MIT license), in numpy so that i-vectors and features need no torch."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE_RATE = 16000
FRAME_SAMPLES = 512
CONTEXT_SAMPLES = 64  # Each frame is extended by the preceding samples on the left, and by reflection on the right.
FFT_SIZE, FFT_STRIDE = 256, 128
SPECTRA_PER_FRAME = 4
CONVOLUTION_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
HIDDEN_SIZE = 128
BLOCK_FRAMES = 512  # per matrix product; bounds the memory that a long recording needs


class SileroNetwork:
    """Per frame: a magnitude spectrogram, four convolutions, one LSTM step and a sigmoid.

    Recordings are not batched: rounding that depended on the batch could move a frame across a threshold.
    """

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        # stft_conv is a windowed DFT, so its filter for 0 Hz is the window, and an FFT can replace it.
        self._window = weights["stft_conv.weight"][0, 0]
        self._layers = []
        length = SPECTRA_PER_FRAME
        for name, stride in CONVOLUTION_STRIDES.items():
            matrix = _unroll_convolution(weights[f"{name}.weight"], length, stride)
            length = -(-length // stride)
            self._layers.append((matrix, np.tile(weights[f"{name}.bias"], length)))
        self._input_weights = _arrange_gates(weights["lstm_cell.weight_ih"])  # (128, 4 * 128)
        self._recurrent_weights = _arrange_gates(weights["lstm_cell.weight_hh"])  # (128, 4 * 128)
        self._gate_bias = _arrange_gates((weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"])[:, None])
        self._output_weights, self._output_bias = weights["final_conv.weight"].ravel(), weights["final_conv.bias"]

    def compute_probabilities(self, samples: np.ndarray) -> np.ndarray:
        """Return the speech probability (frames,) of each 512 `samples`, which are at 16 kHz and within [-1, 1].

        The last frame is padded with zeros.
        """
        padded = np.pad(samples.astype(np.float32, copy=False), (CONTEXT_SAMPLES, -len(samples) % FRAME_SAMPLES))
        frames = sliding_window_view(padded, CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
        hidden, cell = np.zeros((2, HIDDEN_SIZE), np.float32)
        logits = []
        for start in range(0, len(frames), BLOCK_FRAMES):
            outputs = self._run_lstm(self._encode_frames(frames[start : start + BLOCK_FRAMES]), hidden, cell)
            hidden = outputs[-1]
            logits.append(np.maximum(outputs, 0) @ self._output_weights + self._output_bias)
        return 0.5 + 0.5 * np.tanh(0.5 * np.concatenate(logits))

    def _encode_frames(self, frames: np.ndarray) -> np.ndarray:
        """Map frames (frames, 576) to the LSTM's inputs (frames, 128)."""
        extended = np.concatenate([frames, frames[:, -2 : -2 - CONTEXT_SAMPLES : -1]], axis=1)
        windows = sliding_window_view(extended, FFT_SIZE, axis=1)[:, ::FFT_STRIDE]
        # With its default norm, numpy computes the FFT of float32 in float64.
        spectra = np.fft.rfft(windows * (FFT_SIZE * self._window), norm="forward")
        activations = np.abs(spectra).reshape(len(frames), -1)
        for matrix, bias in self._layers:
            activations = np.maximum(activations @ matrix + bias, 0)
        return activations

    def _run_lstm(self, inputs: np.ndarray, hidden: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """Return the hidden states (frames, 128) of torch.nn.LSTMCell's recurrence, and update `cell` in place."""
        outputs = np.empty((len(inputs), HIDDEN_SIZE), np.float32)
        gates, half = np.empty(4 * HIDDEN_SIZE, np.float32), np.full(3 * HIDDEN_SIZE, 0.5, np.float32)
        input_gate, forget_gate, output_gate, candidate = gates.reshape(4, HIDDEN_SIZE)
        sigmoid_gates = gates[: 3 * HIDDEN_SIZE]
        for input_term, output in zip(inputs @ self._input_weights + self._gate_bias, outputs, strict=True):
            np.dot(hidden, self._recurrent_weights, out=gates)
            gates += input_term
            np.tanh(gates, out=gates)
            sigmoid_gates *= half
            sigmoid_gates += half
            cell *= forget_gate
            candidate *= input_gate
            cell += candidate
            hidden = np.tanh(cell, out=output)
            hidden *= output_gate
        return outputs


def _unroll_convolution(kernel: np.ndarray, input_length: int, stride: int) -> np.ndarray:
    """Return a convolution `kernel` (outputs, inputs, 3) with padding 1 as a matrix on time-major rows.

    Its shape is (input_length * inputs, output_length * outputs).
    """
    output_channels, input_channels, kernel_size = kernel.shape
    centers = range(0, input_length, stride)
    matrix = np.zeros((input_length + 2, input_channels, len(centers), output_channels), np.float32)
    for output_index, center in enumerate(centers):
        matrix[center : center + kernel_size, :, output_index] = kernel.T
    return matrix[1:-1].reshape(input_length * input_channels, -1)


def _arrange_gates(weights: np.ndarray) -> np.ndarray:
    """Transpose torch's LSTM `weights` (4 * 128, inputs), with the three sigmoid gates first and halved.

    One tanh then serves all four gates, because sigmoid(x) = (1 + tanh(x / 2)) / 2.
    """
    input_gate, forget_gate, candidate, output_gate = np.split(weights, 4)
    return np.ascontiguousarray(np.concatenate([input_gate / 2, forget_gate / 2, output_gate / 2, candidate]).T)
