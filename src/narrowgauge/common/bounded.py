"""Numeric settings with limits. Apart from `settings`, which every idle run imports."""

from typing import Annotated

from annotated_types import Ge, Interval

Count = Annotated[int, Ge(1)]
Index = Annotated[int, Ge(0)]
Percentage = Annotated[float, Interval(ge=0, le=100)]
