"""From a jaxpr to fused kernels and a buffer plan. Nothing here knows a target."""
