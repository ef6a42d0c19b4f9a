"""Our own version, and the release of JAX whose API we follow."""

VERSION = "0.1.0"
JAX_API_VERSION = "0.10.2"
