"""The check that torch can compute on a device.

Run as a program, it checks the device that it is given, and prints JSON: the number of GPUs, or
the fault.
"""

import json
import sys

import torch

from pipeline.errors import StopError

_OLDER_BUILD = (
    "A V100 or an older GPU, or a driver below version 580, needs torch's build for CUDA 12.6: "
    "pip install torch==2.13.0+cu126 --index-url https://download.pytorch.org/whl/cu126"
)


def require_device(name: str) -> torch.device:
    """Return this device, after computing on it if it is a GPU.

    torch also counts the GPUs for which it has no code, or whose driver is too old.
    """
    device, count = torch.device(name), torch.cuda.device_count()
    if device.type == "cpu":
        return device
    if (device.index or 0) >= count:
        raise StopError(
            f'device "{name}" is not available: torch {torch.__version__} sees {count} CUDA '
            'devices. Use device "cpu", or a machine with a GPU and a CUDA build of torch'
        )
    try:
        square = torch.ones(2, 2, device=device)
        (square @ square).sum().item()  # A GPU reports a fault only when its answer is read.
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise StopError(
            f'torch {torch.__version__} cannot use device "{name}": {cause}. Use device "cpu", '
            f"or choose other GPUs with CUDA_VISIBLE_DEVICES. {_OLDER_BUILD}"
        ) from None
    return device


def main(name: str) -> None:
    count = torch.cuda.device_count()
    # Under plain "cuda", a job may be given any of them.
    names = [f"cuda:{index}" for index in range(count)] if name == "cuda" and count else [name]
    try:
        for each in names:
            require_device(each)
    except StopError as error:
        print(json.dumps({"fault": str(error)}))
    else:
        print(json.dumps({"count": count}))


if __name__ == "__main__":
    main(sys.argv[1])
