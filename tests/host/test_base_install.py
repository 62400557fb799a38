import subprocess
import sys

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["sklearn", "h5py", "nibabel", "pydicom", "distributed", "dimod"]))
import pydoc
import cimcs
from cimcs import *
print(pydoc.plain(pydoc.render_doc(cimcs)), reconstruct)
try:
    cimcs.L0Regression
except ImportError as error:
    print(error)
"""


def test_help_and_import_star_without_extras_succeed():
    command = [sys.executable, "-c", WITHOUT_EXTRAS]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "reconstruct_image" in output
    assert "pip install '.[sklearn]'" in output
