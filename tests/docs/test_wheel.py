"""A wheel holds all that Swath needs to run. An editable install would hide what setup.cfg leaves out."""

import configparser

from tests.docs.manual import ROOT

(SETUP := configparser.ConfigParser()).read(ROOT / "setup.cfg")


def folder_of(package):
    return ROOT / package.replace("swath_models", "models").replace(".", "/")


def test_setup_lists_every_file_of_the_product():
    patterns = SETUP["options.package_data"]
    listed = {
        path
        for package in SETUP["options"]["packages"].split()
        for pattern in ("*.py", "*.pyi", *patterns.get(package, "").replace(",", " ").split())
        for path in folder_of(package).glob(pattern)
    }
    needed = {
        path
        for pattern in ("edge/**/*", "export/**/*", "models/*")
        for path in ROOT.glob(pattern)
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    assert ROOT / "edge/service/page/static/index.html" in needed
    assert needed == listed
