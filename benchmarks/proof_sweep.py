"""Proves every built-in collective under every recipe, then mutates real PTX. It prints the counts in docs/proofs.md.

    python benchmarks/proof_sweep.py [proofs] [mutants] [--jobs N] [--every N]

It needs no GPU. It fails if a collective is not proved, or if a mutant that changes a result is.
"""

import argparse
import gc
import random
import re
import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace
from multiprocessing import Pool
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import mutants
from proof_cases import FLOORS, every_call


def prove_call(call):
    """(case, verdict, seconds) under each recipe and floor. Code that several floors share is proved once."""
    rows, verdicts = [], {}
    for case in (case for arch in FLOORS for case in replace(call, arch=arch).under_each_recipe()):
        code, seconds = (re.sub(r"\.(version|target) .*", "", case.ptx), case.unit.options.fast_math), None
        if code not in verdicts:
            start = time.process_time()
            report = case.prove()
            verdicts[code], seconds = (
                report.verdict if report.ok else "; ".join(report.all_problems),
                time.process_time() - start,
            )
        rows.append((replace(case), verdicts[code], seconds))
    return rows


def sweep_proofs(pool, every):
    calls = list(every_call())
    # In their own order, since a process remembers lemmas and neighbours share many.
    calls = [calls[at] for at in sorted(random.Random(0).sample(range(len(calls)), -(-len(calls) // every)))]
    counts, times, recipes = defaultdict(Counter), [], set()
    for done, rows in enumerate(pool.imap_unordered(prove_call, calls, chunksize=7)):
        if sys.stderr.isatty():
            print(f"{done} of {len(calls)} calls", end="\r", file=sys.stderr)
        for case, verdict, seconds in rows:
            counts[case.arch][verdict == "proved"] += 1
            recipes.add(case.recipe)
            times += [(seconds, str(case))] * (seconds is not None)
            if verdict != "proved":
                print(f"NOT PROVED: {case}: {verdict}", flush=True)
    print("| floor | kernels | proved |\n|---|---|---|")
    for arch in FLOORS:
        print(f"| {arch} | {counts[arch].total()} | {counts[arch][True]} |")
    print(f"{len(recipes)} recipes: {', '.join(sorted(recipes))}")
    times.sort()
    median = times[len(times) // 2][0]
    print(f"{len(calls)} calls, {len(times)} distinct kernels; CPU seconds: median {median:.2f}, slowest:")
    print("\n".join(f"  {seconds:.1f} {case}" for seconds, case in times[:-11:-1]), flush=True)
    return not any(count[False] for count in counts.values())


def judge_mutant(work):
    case, mutant = mutants.CASES[work[0]], work[1]
    verdict = mutants.judge(case, mutant)
    if verdict == "wrongly proved":
        print(f"WRONGLY PROVED: {case}; {mutant}", flush=True)
    return mutant.kind, verdict


def sweep_mutants(pool, every):
    counts = defaultdict(Counter)
    work = [(number, mutant) for number, case in enumerate(mutants.CASES) for mutant in mutants.mutants(case.ptx)]
    for kind, verdict in pool.imap_unordered(judge_mutant, work[::every], chunksize=8):
        counts[kind][verdict] += 1
    total = sum(counts.values(), Counter())
    print("| mutation | mutants | refuted | unknown | proved, and harmless | proved, but wrong |\n" + "|---" * 6 + "|")
    for kind, count in [*sorted(counts.items()), ("all", total)]:
        cells = (count[verdict] for verdict in ("refuted", "unknown", "proved", "wrongly proved"))
        print(f"| {kind} | {count.total()} | {' | '.join(map(str, cells))} |")
    return not total["wrongly proved"]


def main():
    sweeps = {"proofs": sweep_proofs, "mutants": sweep_mutants}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="proofs, mutants, or by default both")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--every", type=int, default=1, help="take only one call or mutant in N")
    arguments = parser.parse_args()
    if (
        not sweeps.keys() >= set(arguments.parts)
        or min(arguments.every, 1 if arguments.jobs is None else arguments.jobs) < 1
    ):
        parser.error("the parts are `proofs` and `mutants`, and the numbers must be positive")
    with Pool(arguments.jobs, gc.set_threshold, [100_000]) as pool:  # as the command sets it
        passed = [sweeps[part](pool, arguments.every) for part in arguments.parts or sweeps]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
