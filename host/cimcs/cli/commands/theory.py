"""`cimcs theory`."""

import json
import math
from typing import Any

import click

_LABELS = {
    "rmse": "RMSE",
    "eta": "threshold η",
    "tau": "noise in a field, τ",
    "reaction": "reaction V",
    "critical_sparseness": "critical sparseness",
    "donoho_tanner": "Donoho-Tanner sparseness",
}


def _build_choice_arguments(*names: str) -> dict[str, Any]:
    """Return the `click.option` arguments for a choice whose default is the first name."""
    choice_type = click.Choice(names, case_sensitive=False)
    return {"type": choice_type, "default": names[0], "show_default": True}


@click.command(context_settings={"token_normalize_func": lambda word: word.replace("_", "-")})
@click.option("--alpha", type=float, required=True, help="Measurements per unknown, M/N.")
@click.option("--sparseness", type=float, required=True, help="The fraction of non-zero entries.")
@click.option("--eta", type=float, help="The threshold.  [default: the one with the least RMSE]")
@click.option("--beta", default=0.0, show_default=True, help="The noise's standard deviation.")
@click.option(
    "--source",
    **_build_choice_arguments("gaussian", "half-gaussian", "gamma", "bilateral-gamma"),
    help="The distribution of a non-zero entry.",
)
@click.option(
    "--model",
    **_build_choice_arguments("cim", "lasso", "lasso-printed"),
    help="Eq. 13 (or 12), Eq. 37 corrected, or Eq. 37 as printed.",
)
@click.option(
    "--branch", **_build_choice_arguments("low", "high"), help="Start at the truth, or far from it."
)
@click.option(
    "--saturation-photons", default=math.inf, help="A finite A_s² selects Eq. 12.  [default: inf]"
)
@click.option("--gain", default=0.25, show_default=True, help="The feedback gain K of Eq. 12.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print one object. Non-finite values are null."
)
def command(
    alpha: float,
    sparseness: float,
    eta: float | None,
    beta: float,
    branch: Any,
    as_json: bool,
    **model_options: Any,
) -> None:
    """Predict the error on a large random problem, without solving one.

    \b
    Example:
      cimcs theory --alpha 0.6 --sparseness 0.2 --eta 0.18 --beta 0.05
    """
    from cimcs import synthetic, theory

    if eta is None:
        eta = float(
            theory.optimal_threshold(alpha, sparseness, beta, branch=branch, **model_options).eta
        )
    nonnegative = model_options["source"] in synthetic.NONNEGATIVE_SOURCES
    predictions = {
        **theory.predict(alpha, sparseness, eta, beta, branch=branch, **model_options)._asdict(),
        "eta": eta,
        "critical_sparseness": theory.critical_sparseness(alpha, eta, beta, **model_options),
        "donoho_tanner": theory.donoho_tanner(alpha, nonnegative=nonnegative),
    }
    if as_json:
        parameters = {"alpha": alpha, "sparseness": sparseness, "beta": beta, "branch": branch}
        report = {
            **predictions,
            "diverged": math.isinf(predictions["rmse"]),
            **parameters,
            **model_options,
        }
        click.echo(json.dumps({name: _replace_non_finite(value) for name, value in report.items()}))
        return
    for name, label in _LABELS.items():
        value = predictions[name]
        click.echo(f"{label:<26}" + ("none" if math.isnan(value) else f"{value:.6g}"))
    if math.isinf(predictions["rmse"]):
        click.echo("The equations diverge: nothing is recovered.")
    elif sparseness > predictions["critical_sparseness"]:
        click.echo("This is past the critical sparseness, so only the high-error branch is left.")


def _replace_non_finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
