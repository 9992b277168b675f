from importlib import metadata

_PACKAGES = (
    *("torch", "jax", "cupy-cuda13x", "cupy-cuda12x", "nvidia-cudnn-cu13", "nvidia-cudnn-cu12"),
    *("liger-kernel", "flashinfer-python", "humming-kernels", "transformers"),
    *("fla-core", "mamba-ssm", "peft", "bitsandbytes"),
)


def versions() -> dict[str, str]:
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    return {name: installed[name] for name in _PACKAGES if name in installed}
