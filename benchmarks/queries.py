"""Questions to a fitted network: evidence, interventions, counterfactuals and blame."""

from benchmarks.harness import main
from benchmarks.studies.attribution import ATTRIBUTION
from benchmarks.studies.blame import BLAME
from benchmarks.studies.evidence import EVIDENCE
from benchmarks.studies.experiments import LIGHT_TUNNEL
from benchmarks.studies.interventions import INTERVENTIONS

if __name__ == "__main__":
    main("queries", [EVIDENCE, INTERVENTIONS, BLAME, ATTRIBUTION, LIGHT_TUNNEL])
