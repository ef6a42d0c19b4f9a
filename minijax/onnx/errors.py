"""The importer's errors. Only `ModelError` is public."""


class ModelError(ValueError):
    """An ONNX model cannot be loaded, or cannot run on the values that it was given."""


class UnsupportedError(ModelError):
    """A valid model uses something that the importer lacks."""


class TracedValueError(ModelError):
    """A value that decides a shape is not known while tracing."""
