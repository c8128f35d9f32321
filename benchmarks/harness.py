"""Timing side by side, checking that the answers agree, and measuring memory."""

import itertools
import json
import re
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil


def best_times(calls, seconds=1.0):
    """Each call's best time and its result. Calls take turns, so that noise hits them alike."""
    times, results = {name: [] for name in calls}, {}
    for turn in range(4):
        for name, call in calls.items():
            if turn >= 2 and sum(times[name]) > seconds:
                continue
            time.sleep(0.1)  # BLAS threads spin for a while after another library's call
            deadline = time.perf_counter() + seconds / 10
            for repeat in itertools.count():
                started = time.perf_counter()
                results[name] = call()
                times[name].append(time.perf_counter() - started)
                # A first call pays for memory that the allocator has meanwhile given back.
                if time.perf_counter() > deadline and (repeat >= 2 or times[name][-1] > 0.5):
                    break
    return {name: min(each) for name, each in times.items()}, results


def in_process(setup, statement, runs=1):
    """The best seconds, peak private megabytes and JSON result of `statement` in a new process.

    Memory is slow when first touched, so only a second run is fair to a library that uses much.
    """
    script = f"""
import json, time
{setup}
times = []
for _ in range({runs}):
    started = time.perf_counter()
    result = {statement}
    times.append(time.perf_counter() - started)
print(json.dumps([min(times), result]))
"""
    process = psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"failed: {statement}")
    seconds, result = json.loads(process.stdout.read())
    return seconds, peak / 1e6, result


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def times_as(ratio):
    return f"{ratio:.{2 if ratio < 1 else 1}f}x"


def agree(ours, theirs, tolerance):
    ours, theirs = (np.asarray(values, dtype=float).ravel() for values in (ours, theirs))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, tolerance, tolerance, True)


class Report:
    """Prints a row for each workload."""

    def __init__(self, pattern):
        self.pattern = pattern
        print("| workload | ours | beside | ratio |\n" + "| --- " * 4 + "|")

    def wants(self, name):
        return re.search(self.pattern, name) is not None

    def row(self, name, ours, beside="", ratio=""):
        print(f"| {name} | {ours} | {beside} | {ratio} |", flush=True)

    def race(self, name, ours, peers, tolerance=1e-6):
        """Compare with the fastest peer that gives our answer.

        Each entrant is `(call, answer)`, where `answer` turns the call's result into numbers,
        off the clock. The ratio is the peer's time over ours.
        """
        if not self.wants(name):
            return
        entrants = {"ours": ours, **peers}
        times, results = best_times({who: call for who, (call, _) in entrants.items()})
        answers = {who: answer(results[who]) for who, (_, answer) in entrants.items()}
        right = [who for who in peers if agree(answers["ours"], answers[who], tolerance)]
        if not right:
            raise AssertionError(f"{name}: no peer gives our answer")
        peer = min(right, key=times.get)
        others = "".join(
            f"; {who} gives another answer in {duration(times[who])}"
            for who in peers
            if who not in right
        )
        beside = f"{peer} {duration(times[peer])}{others}"
        self.row(name, duration(times["ours"]), beside, times_as(times[peer] / times["ours"]))

    def cost(self, name, call, baseline, baseline_name):
        """Compare with a baseline that does other work. The ratio is our time over its."""
        if not self.wants(name):
            return
        times, _ = best_times({"ours": call, "baseline": baseline})
        ratio = times["ours"] / times["baseline"]
        cells = duration(times["ours"]), f"{baseline_name} {duration(times['baseline'])}"
        self.row(name, *cells, f"costs {ratio:.2f}x")
