"""The small optimiser and layer libraries that tutorials use. Import them by name."""

__all__: list[str] = []
