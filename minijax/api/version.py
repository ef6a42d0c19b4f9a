"""The release of JAX whose API we follow. Our own version is `minijax.__version__`."""

from minijax.release import JAX_API_VERSION

__all__ = ["__version__", "__version_info__"]

__version__ = JAX_API_VERSION
__version_info__ = tuple(map(int, JAX_API_VERSION.split(".")))
