"""Compile the common kernels while the package is installed. All metadata is in setup.cfg."""

import os
import subprocess
import sys

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildAndCompile(build_py):
    """Leaves numba's cache beside the sources, so that it is installed with them."""

    def run(self) -> None:
        super().run()
        subprocess.run(
            [sys.executable, "-B", "-m", "invcausal._precompile"],
            cwd=os.curdir if self.editable_mode else self.build_lib,
            check=True,
        )


setup(cmdclass={"build_py": BuildAndCompile})
