"""Choosing the device and the precision."""

import torch

from sv.errors import UserError
from sv.methods.networks.settings import Hardware


def choose_device(settings: Hardware) -> torch.device:
    torch.backends.cudnn.allow_tf32 = False  # It would give float32 convolutions 10 bits.
    if settings.device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(settings.device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"device={settings.device}, but torch sees {torch.cuda.device_count()} CUDA devices")
    return device


def choose_dtype(settings: Hardware, device: torch.device) -> torch.dtype:
    if settings.precision != "auto":
        return getattr(torch, settings.precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if cpu_has_bfloat16() else torch.float32


def cpu_has_bfloat16() -> bool:
    """Elsewhere it is emulated, and slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def place(module: torch.nn.Module, device: torch.device | str) -> torch.nn.Module:
    """Channels-last is faster, but a user's own network may rely on the usual layout."""
    usual = any(getattr(part, "keeps_layout", False) for part in module.modules())
    return module.to(device) if usual else module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def check_compiler(device: torch.device) -> None:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"torch cannot compile here ({reason}); set training.compile=false") from None


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)
