"""Write certificates of the nuSHAP scores of the papers' models, for `formalxai check`.

Run: python -m paper_examples.certify paper_examples/certificates
"""

from fractions import Fraction
from pathlib import Path
from typing import Any

import click

import formalxai as fx
from paper_examples import m1, m2, m3


def certificates() -> dict[str, Any]:
    """M2 has α = 1/2. M3 is its table on the 16 points that decide sufficiency."""
    oracles = {
        "m1": fx.model_oracle(m1.model(), m1.INSTANCE),
        "m2": m2.oracle(Fraction(1, 2)),
        "m3": fx.model_oracle(fx.TruthTable(*m3.deciding_points()), m3.INSTANCE),
    }
    return {
        f"{name}.json": fx.certify(oracle, fx.nushap(oracle, method="exact", fractions=True))
        for name, oracle in oracles.items()
    }


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    for name, certificate in certificates().items():
        certificate.save(folder / name)


if __name__ == "__main__":
    main()
