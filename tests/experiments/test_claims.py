import numpy as np
import pandas as pd
import pytest

from experiments.reporting import claims, tables

BASE, NOISE = np.array([1.0, 2, 3, 4, 5]), np.array([0.01, -0.01, 0.02, -0.02, 0])
# The mean of `base` is 3, and the intervals are ±0.654 percent wide.
ADE = pd.DataFrame(
    {
        "base": BASE,
        "better": BASE - 0.3 + NOISE,
        "near": BASE - 0.021 + NOISE,
        "same": BASE + NOISE,
        "worse": BASE + 0.3 + NOISE,
        "failed": np.nan,
        "one_seed": [0.5, *[np.nan] * 4],
    }
)


def create_claim(variant, percent, at_least=False):
    return claims.Claim(variant, against="base", percent=percent, source="", at_least=at_least)


def judge_claims(*claim_list):
    return claims.tabulate_verdicts([("study", claim, ADE) for claim in claim_list])[
        "Verdict"
    ].tolist()


def test_the_interval_is_that_of_a_paired_t_test():
    comparison = claims.compare_variants(ADE, "better", "base")
    half_width = 100 * 2.7764 * NOISE.std(ddof=1) / 5**0.5 / 3
    assert comparison[:4] == pytest.approx((5, -10, -10 - half_width, -10 + half_width), rel=1e-4)


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        (create_claim("better", -10.5), "holds"),
        (create_claim("better", -20), "holds, but smaller"),
        (create_claim("better", -5), "holds, but larger"),
        (create_claim("worse", +20), "holds, but smaller"),
        (create_claim("worse", +5, at_least=True), "holds"),
        (create_claim("worse", +20, at_least=True), "holds, but smaller"),
        (create_claim("better", +5), "reversed"),
        (create_claim("same", +333), "paper's figure excluded"),
        (create_claim("same", -0.7), "paper's figure excluded"),
        (create_claim("same", -0.6), "inconclusive"),
        (create_claim("failed", -5), "inconclusive"),
        (create_claim("one_seed", -5), "inconclusive"),
    ],
)
def test_a_verdict_speaks_of_direction_and_size(claim, expected):
    assert judge_claims(claim) == [expected]


def test_verdicts_are_corrected_as_one_family():
    near = create_claim("near", -0.7)  # p = 0.04 on its own
    assert judge_claims(near) == ["holds"]
    assert judge_claims(near, create_claim("same", -0.5)) == ["inconclusive", "inconclusive"]


def test_a_table_keeps_the_digits_of_its_numbers():
    assert "| 0.01100 " in tables.format_markdown(pd.DataFrame({"ADE": ["0.01100"]}))


def test_holms_correction_equals_a_calculation_by_hand():
    adjusted = claims.adjust_p_values(np.array([0.01, 0.04, 0.03, 0.005, 0.6]))
    assert adjusted == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])
    assert claims.adjust_p_values(np.array([0.7, 0.8])).tolist() == [1, 1]


def test_latex_cells_are_text():
    latex = tables.format_latex(pd.DataFrame({"Δt": ["[a] 5% & $\\input{x}"]}))
    assert r"{[}a] 5\% \& \$\textbackslash{}input\{x\}" in latex and r"$\Delta$t" in latex
