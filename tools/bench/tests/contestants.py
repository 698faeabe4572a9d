"""In a module of its own, which a new process can import."""

import os

import numpy as np


def logging_contestant(name, log):
    def run():
        with log.open("a") as file:
            file.write(name)
        return [np.array(os.getpid())]

    return lambda: run
