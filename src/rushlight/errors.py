"""Every failure that rushlight reports is one of these."""


class Error(Exception):
    """The base of all of rushlight's errors."""


class ExportError(Error):
    """A model could not be turned into a program that matches eager PyTorch."""


class LoadError(Error):
    """A file is missing, damaged or foreign, or needs something that this runtime lacks."""


class RunError(Error):
    """A method was called wrongly, or failed while it ran."""
