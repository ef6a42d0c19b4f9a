"""To be filled."""


class ArrayMethods:
    pass


def install() -> None:
    pass
