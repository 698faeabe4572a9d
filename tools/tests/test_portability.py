"""The Python package asks for nothing that Windows lacks, unless it has looked first."""

import ast
import re
import tomllib

import pytest

from rushlight.tools.tests.checkout import CHECKOUT

UNIX_MODULES = {"fcntl", "grp", "pty", "pwd", "readline", "resource", "termios", "tty"}
UNIX_NAMES = re.compile(
    r"os\.(fork|register_at_fork|wait\d?|waitpid|get\w*[ug]id|sched_\w+|sysconf|pread|pwrite|mkfifo|killpg|uname)"
    r"|signal\.(alarm|setitimer|pthread_\w+|SIG(?!INT|TERM|_)\w+)|mmap\.(MADV|MAP|PROT)_\w+"
    r"|.*\.(madvise|add_signal_handler)|tempfile\.NamedTemporaryFile|'/(proc|dev|sys|tmp)/.*'"
)


def takes_the_locales_encoding(call):
    name = ast.unparse(call.func)
    if any(keyword.arg == "encoding" for keyword in call.keywords):
        return False
    if name.endswith((".read_text", ".write_text")):
        return len(call.args) < (1 if name.endswith(".read_text") else 2)
    if name == "open" or re.search(r"(path|file|\))\.open$", name):
        return not any(isinstance(mode, ast.Constant) and "b" in str(mode.value) for mode in call.args)
    return False


def faults_in(source):
    tree, looks = ast.parse(source), "sys.platform" in source or "hasattr(mmap" in source
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = {alias.name for alias in node.names} if isinstance(node, ast.Import) else {node.module}
            is_fault = bool(names & UNIX_MODULES) and (node in tree.body or not looks)
        elif isinstance(node, ast.Attribute | ast.Constant):
            is_fault = not looks and UNIX_NAMES.fullmatch(ast.unparse(node))
        else:
            is_fault = isinstance(node, ast.Call) and takes_the_locales_encoding(node)
        if is_fault:
            yield f"line {node.lineno}: {ast.unparse(node)}"


@pytest.mark.parametrize(
    "source",
    ["import resource; sys.platform", "os.fork()", "signal.SIGHUP", "Path('/proc/1')", "open(x)", "x.write_text(y)"],
)
def test_each_kind_of_fault_is_found(source):
    assert len(list(faults_in(source))) == 1


def test_the_package_has_none():
    wheel = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["scikit-build"]["wheel"]
    folders = [*wheel["packages"].values(), *wheel["force-include"]]
    files = [path.relative_to(CHECKOUT) for folder in folders for path in (CHECKOUT / folder).rglob("*.py")]
    shipped = [file for file in files if not {"tests", "benchmarks"} & set(file.parts)]
    assert shipped
    assert [f"{file}, {fault}" for file in shipped for fault in faults_in((CHECKOUT / file).read_text())] == []
