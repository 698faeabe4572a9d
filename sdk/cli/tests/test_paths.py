"""`rushlight paths` where pip installed nothing. tools/tests/test_install.py builds programs with what it prints."""


def test_a_folder_that_is_missing_is_named(cli):
    assert "pkgconfig is missing: only a rushlight that pip installed" in cli.error("paths", "pkgconfig")


def test_an_unknown_name_gets_the_known_ones(cli):
    assert "'include', 'lib', 'cmake', 'pkgconfig'" in cli.error("paths", "headers", status=2)
