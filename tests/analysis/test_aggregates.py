"""What a tracker gets of the segments."""

from pathlib import Path

import pandas as pd

from lit_cs.analysis.findings import DetailedFindings, WeakSegment
from lit_cs.analysis.tracking import aggregates


def test_a_small_segment_is_hidden_by_its_column_and_value():
    segments = pd.DataFrame({"column": ["shop", "shop", "town"], "value": ["a", "b", "a"], "rows": [3, 50, 53]})
    weak = [WeakSegment(*segment, "it is worse") for segment in segments.itertuples(index=False)]
    shown = aggregates(DetailedFindings(None, None, Path(), tables={"segments": segments}, weak_segments=weak))
    assert shown.weak_segments == weak[1:] and shown.tables["segments"]["rows"].tolist() == [50, 53]
