"""The demo: simulate an SEM, recover the target's parents, and draw them beside the truth."""

import argparse
from pathlib import Path

from invcausal import icp, simulate


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m invcausal", description=__doc__)
    parser.add_argument("--variables", type=int, default=10, help="candidate causes (10)")
    parser.add_argument("--environments", type=int, default=10, help="environments (10)")
    parser.add_argument("--rows", type=int, default=500, help="rows in each environment (500)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the simulation (0)")
    parser.add_argument(
        "--output", type=Path, default=Path("invcausal_demo.png"), help="picture (%(default)s)"
    )
    args = parser.parse_args()
    try:
        data = simulate.random_data(
            args.variables, environments=args.environments, rows=args.rows, rng=args.seed
        )
        print("Running ICP on simulated data.\n", flush=True)
        result = icp(data.X, data.y, data.env)
        truth = ", ".join(f"{name} ({weight:.2f})" for name, weight in data.coefficients.items())
        score = simulate.score(result, data)
        print(f"{result}\n\nTrue parents (and weights): {truth}")
        print(f"Found {len(score.found)}, missed {len(score.missed)}, false {len(score.false)}.")
        result.plot(truth=data).savefig(args.output, dpi=150)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    print(f"Saved the picture to {args.output}")


if __name__ == "__main__":
    main()
