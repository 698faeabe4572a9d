"""Builds the library with Cargo, and calls it through ctypes."""

import ctypes
import json
import os
import re
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_size_t, c_void_p
from pathlib import Path

import pytest

import rushlight
from rushlight import text
from rushlight.text.tests import puppets
from rushlight.tools.tests.checkout import CHECKOUT, run

CORE = Path(os.environ["CORE"]).absolute()


@pytest.fixture(scope="session")
def link(tmp_path_factory):
    """Runs cc on the given arguments and the two libraries."""
    run(CHECKOUT / "tools/dev", "cargo", "build", "--release", "--locked")
    archive = Path(os.environ["XDG_CACHE_HOME"], "rushlight/cargo/release/librushlight_chat.a")
    folder = tmp_path_factory.mktemp("linked")
    (folder / "rushlight").symlink_to(CHECKOUT / "runtime/api")

    def link(name, *arguments):
        run("cc", f"-I{folder}", *arguments, archive, CORE, "-lm", "-Wl,--gc-sections", "-o", folder / name)
        return folder / name

    return link


@pytest.fixture(scope="session")
def library(link):
    declared = re.findall(r"^RUSHLIGHT_API [^(]*?(\w+)\(", (CHECKOUT / "runtime/api/chat.h").read_text(), re.MULTILINE)
    library = ctypes.CDLL(link("chat.so", "-shared", *(f"-Wl,--require-defined={name}" for name in declared)))
    library.rushlight_error.restype = library.rushlight_reply_text.restype = c_char_p
    library.rushlight_reply_stream.restype = c_void_p
    return library


class Chat:
    def __init__(self, library, file):
        self.library, self.file, self.engine, self.chat = library, file, c_void_p(), c_void_p()
        self.call("engine_load_bytes", file, c_size_t(len(file)), None, byref(self.engine))
        self.call("chat_create", self.engine, byref(self.chat))

    def call(self, name, *arguments):
        if getattr(self.library, f"rushlight_{name}")(*arguments):
            raise rushlight.RunError(self.library.rushlight_error().decode())

    def give(self, name, value):
        self.call(f"chat_{name}", self.chat, json.dumps(value).encode())

    def set(self, messages, tools=None, template_variables=None, stop=()):
        self.call("chat_remove", self.chat, c_size_t(0), c_size_t(self.library.rushlight_chat_num_messages(self.chat)))
        for message in messages:
            self.give("add_json", message)
        self.give("set_tools", tools)
        self.give("set_variables", template_variables)
        self.call("chat_set_stops", self.chat, (c_char_p * len(stop))(*map(str.encode, stop)), c_size_t(len(stop)))

    def tokenize(self, messages, **options):
        self.set(messages, **options)
        ids, count = POINTER(c_int32)(), c_size_t()
        self.call("chat_tokenize", self.chat, byref(ids), byref(count))
        return ids[: count.value]

    def reply(self, messages, **options):
        """The pieces, and the rushlight_finish."""
        self.set(messages, **options)
        reply, piece, pieces = c_void_p(), c_char_p(), []
        self.call("chat_reply", self.chat, None, byref(reply))
        while self.call("reply_next", reply, c_double(0), byref(piece)) or piece.value is not None:
            pieces.append(piece.value.decode())
            assert self.library.rushlight_reply_text(reply).decode() == "".join(pieces)
        size_and_finish = (c_size_t * 2)(16, 0)
        self.call("stream_progress", c_void_p(self.library.rushlight_reply_stream(reply)), size_and_finish)
        self.library.rushlight_reply_free(reply)
        return pieces, size_and_finish[1] & 0xFF

    @property
    def in_python(self):
        return text.load(self.file)


@pytest.fixture(scope="session")
def new_chat(library):
    """Takes the arguments of `puppets.program`."""
    return lambda *arguments, **fields: Chat(library, puppets.program(*arguments, **fields))
