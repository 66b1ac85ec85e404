"""Each seed's score, and the whole command's time with its evaluation and replay.

./rl python benchmarks/scores.py TASK FIRST_SEED LAST_SEED [options of train]
"""

import subprocess
import sys
import tempfile
import time

from rlcourse.runs.folder import Run

if __name__ == "__main__":
    task, first, last, *options = sys.argv[1:] if len(sys.argv) > 3 else sys.exit(__doc__)
    for seed in range(int(first), int(last) + 1):
        with tempfile.TemporaryDirectory() as folder:
            command = [
                sys.executable,
                "-m",
                "rlcourse",
                "train",
                task,
                f"--seed={seed}",
                f"--out={folder}",
                "--no-push",
            ]
            start = time.perf_counter()
            done = subprocess.run([*command, *options], capture_output=True, text=True)
            seconds = time.perf_counter() - start
            results = sys.exit(done.stderr) if done.returncode else Run(folder).results
        success = "" if results.success_rate is None else f", success {results.success_rate:.0%}"
        verdict = f"{results.score}{success}, passed {results.passed}"
        print(
            f"{task} seed {seed}: {verdict}; trained {results.train_seconds:.1f} s, in all {seconds:.1f} s", flush=True
        )
