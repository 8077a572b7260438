"""The names in a folder of `infer`'s results."""

FRAMES, SUMMARY, EVENTS = "frames.jsonl", "summary.json", "events.jsonl"
VIDEO, STILL, REPORT = "overlay.mp4", "overlay.png", "report.html"
BAG, SEGMENTS, EARLIER_RUNS = "bag", "segments", "earlier-runs"
LABELS, ENTROPY = MAPS = "labels", "entropy"
INDEX = "index.html"  # of a batch, beside its sources' folders
CONTENTS = (FRAMES, SUMMARY, EVENTS, VIDEO, STILL, *MAPS, REPORT, BAG, SEGMENTS)
