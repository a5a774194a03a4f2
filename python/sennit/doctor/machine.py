"""Checks of this machine and this environment."""

import os
import re
import resource
import shlex
import tempfile
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from sennit import settings
from sennit.doctor import drawing, links, probe
from sennit.doctor.report import Finding
from sennit.errors import Error

_FEW_DESCRIPTORS = 1024
_SHOWN = re.compile(r"SENNIT_.*|NCCL_(DEBUG|HOSTID|P2P_DISABLE|IB_.*)|(GLOO|NCCL)_SOCKET_IFNAME")


def for_any_rank() -> list[Finding]:
    """Runs the checks that are quick enough for every rank of a job to make."""
    try:
        answer, warnings = probe.ask("machine")
    except Error as error:
        return [Finding("core", "fault", str(error))]
    findings = [Finding(**finding) for finding in answer]
    if findings[0].level == "ok":
        findings[0].text = _settings_in_use()
    findings[1:1] = [Finding("settings", "warning", warning) for warning in warnings]
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= descriptors < _FEW_DESCRIPTORS:
        advice = "A rank needs up to four for each peer: raise it with `ulimit -n`."
        findings.append(Finding("open files", "warning", f"the limit is {descriptors}. {advice}"))
    return findings


def alone(timeout: float) -> list[Finding]:
    findings = for_any_rank()
    if all(finding.level != "fault" for finding in findings):
        findings += _two_local_ranks(timeout)
    if findings[0].level == "ok":  # the first finding is about the settings
        findings += _gpus()
    return [*findings, *_python_api(), *_torch()]


def _python_api() -> Iterator[Finding]:
    try:
        import_module("sennit._core")
    except ImportError as error:
        yield Finding("Python API", "fault", f"cannot be imported: {error}\nInstall Sennit again.")


def _settings_in_use() -> str:
    lines = [
        f"{name} is set" if "SECRET" in name else f"{name}={shlex.quote(value)}"
        for name in sorted(filter(_SHOWN.fullmatch, os.environ))
        if (value := settings.text(name))
    ]
    return "\n".join(lines) or "none is set, and none is needed"


def _two_local_ranks(timeout: float) -> Iterator[Finding]:
    topic = "two local ranks"
    # The range of ports, which has its own check, may have room for only one rank a host.
    any_port = {"SENNIT_PORTS": ""}
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            probe.LinkTest([], timeout, (f"file://{folder}", 0, 2), any_port) as first,
            probe.LinkTest([], timeout, (f"file://{folder}", 1, 2), any_port),
        ):
            report = links.judge(first.reports(), 2)
    except (Error, OSError) as error:
        yield Finding(topic, "fault", str(error))
        return
    yield from (Finding(topic, f.level, f.text) for f in report.findings if f.level != "ok")
    if report.healthy:
        yield Finding(topic, "ok", ", ".join(drawing.figures(report.links[0])))


def _gpus() -> list[Finding]:
    try:
        return [Finding(**finding) for finding in probe.ask("gpus")[0]]
    except Error as error:
        return [Finding("GPUs", "fault", str(error))]


def _torch() -> Iterator[Finding]:
    if find_spec("torch") is None:
        yield Finding("torch", "ok", "not installed, and needed only for the torch backend")
        return
    try:
        import torch

        from sennit.torch import _releases, _trial, compilation
    except Exception as error:
        yield Finding("torch", "fault", f"cannot be imported: {error}\nInstall it again.")
        return
    topic = "torch"
    try:
        adapter = compilation.library()
        yield Finding(topic, "ok", str(torch.__version__))
        if "sennit" not in torch.distributed.Backend.backend_list:
            advice = "Unset TORCH_DEVICE_BACKEND_AUTOLOAD, or call sennit.torch.register()."
            yield Finding(topic, "warning", f"it did not load the backend by itself. {advice}")
        if _trial.is_needed():
            newer = f"it is newer than Sennit knows ({_releases.KNOWN})"
            if (reason := _trial.kept_verdict()) is None:
                yield Finding(topic, "warning", f"{newer}. `sennit build` tests it.")
            elif reason:
                yield Finding(topic, "fault", f"{newer}, and {reason}\n`sennit build` tries again.")
            else:
                yield Finding(topic, "ok", f"{newer}, and has passed its test")
            if reason != "":
                return  # loading an adapter that has not passed could end this process
        topic = "torch adapter"
        if not compilation.is_built():
            yield Finding("compiler", "ok", shlex.join(compilation._compiler()))
            compilation._python_headers()
            state = "damaged, so to be compiled again" if adapter.exists() else "not compiled yet"
            yield Finding(topic, "ok", f"{state}: `sennit build` or the first group will")
        else:
            compilation.load()
            yield Finding(topic, "ok", str(adapter))
    except Error as error:
        yield Finding(topic, "fault", str(error).removeprefix("sennit: "))
