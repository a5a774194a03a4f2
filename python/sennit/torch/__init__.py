"""The torch.distributed backend "sennit".

torch imports this module while it is itself being imported, so it must not import torch.
"""

# The compiled adapter's name in sys.modules.
ADAPTER_MODULE = "sennit_adapter"


def register() -> None:
    """Makes the backend known to torch.distributed. Safe to repeat.

    torch calls this by itself, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0.
    """
    import torch.distributed as dist

    if dist.is_available() and "sennit" not in dist.Backend.backend_list:
        from sennit.torch import _backend, _patches

        _backend.install()
        _patches.install()
