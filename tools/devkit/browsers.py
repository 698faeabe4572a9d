"""Opens a page in one of Debian's browsers, with a new profile and no window."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .host import Argument, output
from .packages import debian_packages, debian_program

# Debian's package of each program.
_PROGRAMS = {"chromium": "chromium", "firefox": "firefox-esr"}
# It has Safari's engine, and needs a display.
_WEBKIT = "libwebkit2gtk-4.1-0"
BROWSERS = [*_PROGRAMS, "webkit"]

_QUIET_CHROMIUM = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)
_QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}


def install(name: str) -> None:
    if name in _PROGRAMS:
        debian_program(name, _PROGRAMS[name])
    else:
        debian_packages(_WEBKIT, "xvfb", "xauth")


def version(name: str) -> str:
    printed = output(name, "--version") if name in _PROGRAMS else output("dpkg-query", "--show", _WEBKIT)
    return str(re.findall(r"\s(\d[\d.]+)", printed)[0])


def _command(name: str, profile: Path) -> list[Argument]:
    if name == "chromium":
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        return ["chromium", *_QUIET_CHROMIUM.split(), f"--user-data-dir={profile}", *sandbox]
    if name == "firefox":
        lines = [f'user_pref("{key}", {json.dumps(value)});\n' for key, value in _QUIET_FIREFOX.items()]
        (profile / "user.js").write_text("".join(lines))
        return ["firefox", "--headless", "--no-remote", "--profile", profile]
    libraries = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
    return ["xvfb-run", "--auto-servernum", libraries / "webkit2gtk-4.1/MiniBrowser"]


@contextlib.contextmanager
def visiting(name: str, url: str, *, as_safari: bool = True) -> Iterator[None]:
    """Safari lets an isolated page share memory, which WebKitGTK does only on request."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        command, silent = [*_command(name, Path(home)), url], subprocess.DEVNULL
        variables = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home}
        variables["JSC_useSharedArrayBuffer"] = str(int(as_safari))
        with subprocess.Popen(command, env=variables, stdout=silent, stderr=silent, start_new_session=True) as browser:
            try:
                yield
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
