"""Each command's report as text for a person."""

from collections.abc import Callable
from pathlib import Path
from shlex import quote
from typing import Any

Report = dict[str, Any]


def _percent(value: float | None) -> str:
    return "  n/a" if value is None else f"{100 * value:5.1f}"


def _eval(report: Report) -> str:
    by_class, title = ("iou", "IoU") if "iou" in report else ("ap50", "AP at IoU 0.5")
    totals = {
        "map50": "Mean",
        "map": "COCO mAP",
        "miou": "mIoU",
        "miou16": "mIoU of 16",
        "miou13": "mIoU of 13",
        "error_auroc": "Error AUROC",
        "max_probability_auroc": "  by highest probability",
        "calibration_error": "Calibration error",
    }
    rows = [
        *report[by_class].items(),
        *((name, report[k]) for k, name in totals.items() if k in report),
    ]
    rows += [
        (f"Accuracy, surest {float(share):.0%}", value)
        for share, value in report.get("accuracy_at_coverage", {}).items()
    ]
    width = max(len(name) for name, _ in rows)
    lines = [f"{name:<{width}}  {_percent(value)}" for name, value in rows]
    return "\n".join([f"{title} in percent, on {report['frames']} frames", *lines])


def _points(change: float | None) -> str:
    return "n/a" if change is None else f"{100 * change:+.1f}"


def _change_table(report: Report) -> list[str]:
    mean, score, title = (
        ("miou", "iou", "mIoU") if "miou_change" in report else ("map50", "ap50", "mAP50")
    )
    rows = [
        (name, report[f"old_{score}"][name], report[f"new_{score}"][name], change)
        for name, change in report[f"{score}_change"].items()
    ]
    rows.append((title, report[f"old_{mean}"], report[f"new_{mean}"], report[f"{mean}_change"]))
    width = max(len(name) for name, *_ in rows)
    return [f"{'':<{width}}    old    new  change"] + [
        f"{name:<{width}}  {_percent(old)}  {_percent(new)}  {_points(change):>6}"
        for name, old, new, change in rows
    ]


def _compare(report: Report) -> str:
    lines = _change_table(report)
    if footage := report.get("footage"):
        share = footage["disagreement"]
        lines.append(f"On {footage['frames']} frames of footage, they disagree on {share:.1%}")
    if report["changed_frames"] or (footage and footage["most"]):
        lines.append(f"The frames that changed most: {Path(report['out']) / 'pictures'}")
    sure = "too few frames for an interval"
    if report["interval"]:
        low, high = map(_points, report["interval"])
        over = "drives" if report["resampled"] == "drives" else "runs of neighbouring frames"
        sure = f"95% interval {low} to {high}, over {over}"
    lines.append(f"Verdict on {report['frames']} frames: {report['verdict']} ({sure})")
    return "\n".join(lines)


def _train(report: Report) -> str:
    lines = [_eval(report["val"])] if "val" in report else []
    lines += [f"Possible collapse: {warning}" for warning in report["collapses"]]
    run = quote(report["run"])
    return "\n".join([*lines, f"Trained {report['steps']} steps. Next: adventrt export {run}"])


def _agreement(check: Report) -> str:
    if "box_agreement" in check:
        count = sum(check["class_boxes"].values())
        found = f"{check['box_agreement']:.1%} of {count} boxes agree" if count else "no box found"
        return f"{found}, {check['box_iou_mean']:.1%} IoU by anchor"
    return (
        f"{check['label_agreement']:.3%} of labels agree, "
        f"worst class {check['worst_class_iou']:.1%} IoU"
    )


def _trial(trial: Report) -> str:
    tried = f"{trial['precision']} on {trial['backend']}"
    took = "" if trial["ms"] is None else f"{trial['ms']:.1f} ms"
    return f"{tried:<20}{took:>10}  {trial['outcome']}"


def _export(report: Report) -> str:
    receipt = report["receipt"]
    layers = ", ".join(f"{count} {kind}" for kind, count in receipt["layers"].items())
    if report["precision"] == "bf16":
        layers += ", which OpenVINO runs in bf16"
    lines = [*map(_trial, receipt.get("trials", ())), f"Convolutions: {layers}"]
    lines += receipt.get("notes", {}).values()
    lines += [
        f"{name}: {_agreement(check)}, mean entropy error {check['entropy_error_mean']:.1e}"
        for name, check in receipt["checks"].items()
    ]
    lines += [f"Not checked: {what}" for what in receipt["unchecked"].values()]
    if (fitted := report["calibration"]) and fitted["precision"] == report["precision"]:
        errors = (fitted[when]["calibration_error"] for when in ("before", "after"))
        lines += [
            f"Temperature {fitted['temperature']:.2f}: calibration error "
            + " to ".join(f"{error:.3f}" for error in errors),
            f"Entropy up to {fitted['threshold']:.3f} keeps {fitted['coverage']:.1%} of pixels, "
            f"at most {fitted['error_rate']:.1%} of them wrong",
        ]
    if report["engine"]:
        lines.append(f"Engine: {report['engine']}")
    bundle = quote(report["bundle"])
    chosen = f" ({report['precision']} on {report['backend']})" if report["backend"] else ""
    return "\n".join(
        [*lines, f"Wrote {bundle}{chosen}. Next: adventrt infer VIDEO --model {bundle}"]
    )


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"


def _infer(report: Report) -> str:
    lines = []
    for source in report["sources"]:
        parts = [_counted(source["frames"], "frame"), f"{source.get('fps', 0):.1f} FPS"]
        if "dropped" in source:
            parts.append(f"{source['dropped']} dropped, {_counted(source['gaps'], 'gap')}")
        if "first_segment" in source:
            parts.append(f"went on from segment {source['first_segment']}")
        if source.get("events"):
            parts.append(_counted(source["events"], "shift event"))
        if source.get("skipped"):
            parts = ["finished earlier"]
        if not source["complete"]:
            parts.append("failed" if "error" in source else "interrupted")
        lines.append(f"{source['source']}: {', '.join(parts)}")
        lines += [f"  {Path(source['out']) / name}" for name in source.get("files", ())]
    if "index" in report:
        lines.append(f"All sources: {report['index']}")
    return "\n".join(lines)


def _mine(report: Report) -> str:
    out = quote(report.get("archive") or report["out"])
    frames, drives = _counted(len(report["frames"]), "frame"), _counted(report["drives"], "drive")
    wrote = f"Wrote {frames} of {drives} to {out}. Their masks are the model's drafts."
    if "archive" not in report:
        return f"{wrote} Correct them, then: adventrt train --source {out}"
    return (
        f'{wrote}\nImport it into a new CVAT project as "Segmentation mask 1.1", and correct them. '
        "Export in that format with its images, then: adventrt train --source EXPORT.zip"
    )


def _bench(report: Report) -> str:
    head = f"{report['source']}, {report['size']}: {report['fps']:.1f} FPS with stages overlapped"
    rows = [
        f"{stage:<18}{ms['p50_ms']:9.2f}{ms['p99_ms']:9.2f}"
        for stage, ms in report["stages"].items()
    ]
    return "\n".join([head, f"{'One at a time':<18}{'p50 ms':>9}{'p99 ms':>9}", *rows])


def _doctor(report: Report) -> str:
    lines = []
    for check in report["checks"]:
        lines.append(f"{'ok' if check['ok'] else 'NO'}  {check['name']}: {check['detail']}")
        if not check["ok"]:
            lines.append(f"    Fix: {check['fix']}")
    return "\n".join(lines)


def _demo(report: Report) -> str:
    return f"{_eval(report['train']['val'])}\n{_infer(report['infer'])}"


SUMMARIES: dict[str, Callable[[Report], str]] = {
    "train": _train,
    "eval": _eval,
    "compare": _compare,
    "export": _export,
    "infer": _infer,
    "mine": _mine,
    "bench": _bench,
    "doctor": _doctor,
    "demo": _demo,
}
