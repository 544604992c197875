"""The interpreter asks for nothing that only POSIX has, nor for cffi."""

import os
import subprocess
import sys

SCRIPT = """
import os, sys
import numpy as np
import random, threading  # these ask for a hook at fork as they are imported

for name in "fcntl", "_cffi_backend", "resource", "pwd", "termios", "ml_dtypes":
    sys.modules[name] = None
for name in "fork register_at_fork uname geteuid getuid sched_getaffinity posix_spawn RTLD_NOW O_NOFOLLOW".split():
    delattr(os, name)
import tilewright as tw

assert tw.get_num_threads() > 0
x, weight = np.ones((1, 2, 3, 3), "f"), np.ones((1, 2, 2, 2), "f")
with tw.backend("numpy"):
    tw.save_weights("weights.safetensors", {"w": tw.ops.prepack_conv2d(weight)})
    image = tw.tensor(x, "nchw").to(tw.nChw8c)
    print(np.asarray(tw.ops.conv2d(image, tw.load_weights("weights.safetensors")["w"])).ravel())
try:
    tw.ops.relu(x, backend="c")
except tw.BuildError as error:
    print(error)
"""


def test_it_runs_and_the_c_backend_says_what_to_do(tmp_path):
    environment = os.environ | {"TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("[8. 8. 8. 8.]\nthe C backend needs a POSIX system"), done.stderr
    assert 'backend="numpy"' in done.stdout and list((tmp_path / "cache").iterdir())
