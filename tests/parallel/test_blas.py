import subprocess
import sys

import pytest

SCRIPT = """
import numpy, threadpoolctl
from distroc.parallel.threads import blas_on_one_thread
with blas_on_one_thread():
    pass
import scipy.optimize
with threadpoolctl.threadpool_limits(2), blas_on_one_thread():
    pools = threadpoolctl.threadpool_info()
print({pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} - {1})
"""


@pytest.mark.slow
def test_a_blas_that_is_imported_later_is_limited_too():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr
