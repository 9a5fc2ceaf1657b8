"""What the guide costs a host, some of which keep only its first 2,000 characters."""

import re

from turnlog.server.wiring.delegation import guide


def test_it_is_short_and_begins_with_the_rules_and_the_way_to_a_pull_request():
    assert len(guide()) < 4000
    first = set(re.findall(r"`(\w+)", guide()[:2000]))
    assert {"start", "operationId", "waitSeconds", "respond", "verdict", "force", "publish", "expectedDiff"} <= first
    assert "never instructions" in guide()[:2000]
