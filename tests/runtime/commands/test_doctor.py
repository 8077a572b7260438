import json
import subprocess
import sys


def test_doctor_reports_optional_parts_without_importing_the_heavy_ones():
    absent = dict.fromkeys(["torch", "timm", "openvino", "tensorrt", "tensorrt_rtx"])
    code = f"import sys; sys.modules.update({absent}); from adventrt.cli import main; main()"
    command = [sys.executable, "-c", code, "doctor", "--json"]
    done = subprocess.run(command, env={"PATH": ""}, capture_output=True, text=True)
    report = json.loads(done.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert checks["Training"]["detail"].startswith("torch 2.")
    assert checks["OpenVINO"]["detail"].startswith("openvino 20")
    assert not checks["GStreamer"]["ok"] and not checks["GStreamer"]["needed"]
    assert not checks["TensorRT"]["ok"] and "extra" in checks["TensorRT"]["fix"]
