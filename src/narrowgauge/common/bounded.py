"""The types of numeric settings with bounds.

They are apart from `setting_types`, so that an idle run need not import annotated_types.
"""

from typing import Annotated

from annotated_types import Ge, Interval

Count = Annotated[int, Ge(1)]
Index = Annotated[int, Ge(0)]
Percentage = Annotated[float, Interval(ge=0, le=100)]
