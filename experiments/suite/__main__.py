"""Ranking, search and the honesty of the estimated tau, beside peers from their own libraries."""

import pandas as pd

from experiments.harness import options, publish
from experiments.suite import jobs, tables
from experiments.suite.runs import HEADLINE


def main() -> None:
    chosen = options(__doc__, seeds=5)
    chosen.seeds = chosen.seeds[:1] if chosen.quick else chosen.seeds
    own = jobs.own_ranks(chosen)
    stops = jobs.own_stops(chosen)
    stress = jobs.stress_ranks(chosen)
    taus = tables.all_taus(own, jobs.given_ranks(chosen), jobs.peer_ranks(chosen))
    steps = jobs.step_times(chosen).pivot_table("ms", "family", "method", sort=False).round().astype(int)
    results = {
        "Mean tau, by labels": tables.over_seeds(taus)
        .unstack()
        .reindex(taus.index.droplevel([2, 3]).unique()),
        **tables.against_peers(taus),
        **tables.searches(pd.concat([jobs.own_searches(chosen), jobs.peer_searches(chosen)])),
        "Estimated tau at 32 labels": tables.calibration(stops[stops.labels == HEADLINE]),
        "Estimated tau at the rule's stop": tables.calibration(stops[stops.stop.eq(True)]),
        "Made-up tasks at 32 labels": tables.calibration(stress[stress.labels == HEADLINE]),
        "Made-up tasks at the rule's stop": tables.calibration(stress[stress.stop]),
        "The rule against a fixed budget of its mean size": tables.rule_against_fixed(stops),
        "Paired change in tau at 32 labels": tables.ablations(jobs.ablations(chosen), own),
        "Single runs of HPOBench: the pick's rank on other runs": tables.noisy_picks(
            jobs.noisy_picks(chosen)
        ),
        "Milliseconds for a tell and an ask": steps,
    }
    publish("suite", results, chosen)
    tables.plot(taus, chosen.out / "suite.png")


if __name__ == "__main__":
    main()
