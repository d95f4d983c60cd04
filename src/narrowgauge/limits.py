"""Whole-number settings with a lower limit. Apart from `settings`, which every idle run imports."""

from typing import Annotated

from annotated_types import Ge

Count = Annotated[int, Ge(1)]
Index = Annotated[int, Ge(0)]
