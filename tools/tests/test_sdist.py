"""What packaging adds to the source distribution. test_install.py builds one."""

import sys
import tarfile

from rushlight.tools.tests.checkout import clone, run


def test_it_holds_the_headers_and_their_licenses(tmp_path):
    checkout = clone(tmp_path / "a checkout")
    run(sys.executable, "-m", "build", "--sdist", cwd=checkout)
    assert run("git", "status", "--porcelain", cwd=checkout) == ""

    (path,) = (checkout / "dist").iterdir()
    with tarfile.open(path) as archive:
        assert all(member.isfile() for member in archive)
        added = {name.partition("/third_party/include/")[2] for name in archive.getnames()}
    assert added >= {
        "flatbuffers/flatbuffers.h",
        "hwy/highway.h",
        "licenses/flatbuffers/LICENSE",
        "licenses/libhwy/LICENSE",
        "licenses/libhwy/LICENSE-BSD3",
        "licenses/nlohmann_json/LICENSE.MIT",
        "nlohmann/json.hpp",
        *(f"schema/{schema.stem}_generated.h" for schema in checkout.glob("schema/*.fbs")),
    }
