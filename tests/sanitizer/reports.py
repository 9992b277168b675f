"""compute-sanitizer's log, as findings by kernel."""

import re
from collections import Counter

_PREFIX = "========="
_ROUTINE = re.compile(r"COMPUTE-SANITIZER|\w+ SUMMARY|Target application|Error: process")
_KERNEL = re.compile(r"(?: at |Device Frame: ?)(?:0x\w+ in )?(?:void )?([\w:]+)[<(+]")
_PLACE = re.compile(r"([\w.]+\.cuh?:\d+)")


def findings(log):
    """Counts of (kernel, what, source line). A report is a headline, then indented lines."""
    reports = []
    for line in log.splitlines():
        text = line.removeprefix(_PREFIX)
        if text.startswith("  ") and reports:
            reports[-1].append(text)
        elif line.startswith(_PREFIX) and text.strip():
            reports.append([text.strip()])
    counts = Counter()
    for lines in reports:
        if _ROUTINE.match(lines[0]):
            continue
        # The outermost frame is the kernel. A race lists accesses and no frames.
        frames = [line for line in lines if "Device Frame" in line][-1:] or lines
        kernel = _KERNEL.search(" ".join(frames))
        what = re.sub(r"0x\w+", "ADDRESS", lines[0].partition(" at ")[0])
        places = " ".join([*dict.fromkeys(_PLACE.findall(" ".join(lines)))][:4])
        counts[kernel[1] if kernel else "no kernel", what, places] += 1
    return counts


def is_complete(log):
    return bool(re.search(r"(ERROR|RACECHECK) SUMMARY", log))
