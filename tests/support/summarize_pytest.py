"""Prints what each pytest run skipped, and why. CTest shows a run as one test, which would hide that."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

for report in sorted(Path(sys.argv[1]).glob("*.xml")):
    cases = list(ElementTree.parse(report).iter("testcase"))
    skips = Counter(skip.get("message") for case in cases for skip in case.iter("skipped"))
    failed = sum(case.find("failure") is not None or case.find("error") is not None for case in cases)
    skipped = skips.total()
    print(f"pytest.{report.stem}: {len(cases) - failed - skipped} passed, {failed} failed, {skipped} skipped")
    for reason, count in skips.most_common():
        print(f"    {count} skipped: {reason}")
    report.unlink()
