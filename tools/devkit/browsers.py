"""Opens a page in one of Debian's browsers, with a new profile and no window."""

import contextlib
import json
import os
import signal
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .host import Argument, output
from .packages import debian_packages

# Debian's packages, with the browser's own first. WebKitGTK has Safari's engine, and needs a display.
_PACKAGES = {
    "chromium": ["chromium"],
    "firefox": ["firefox-esr"],
    "webkit": ["libwebkit2gtk-4.1-0", "xvfb", "xauth"],
}
BROWSERS = list(_PACKAGES)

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
    debian_packages(*_PACKAGES[name])


def version(name: str) -> str:
    return output("dpkg-query", "--show", "--showformat=${source:Upstream-Version}", _PACKAGES[name][0])


def _command(name: str, profile: Path) -> list[Argument]:
    if name == "chromium":
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        return ["chromium", *_QUIET_CHROMIUM.split(), f"--user-data-dir={profile}", *sandbox]
    if name == "firefox":
        lines = [f'user_pref("{key}", {json.dumps(value)});\n' for key, value in _QUIET_FIREFOX.items()]
        (profile / "user.js").write_text("".join(lines))
        return ["firefox-esr", "--headless", "--no-remote", "--profile", profile]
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
