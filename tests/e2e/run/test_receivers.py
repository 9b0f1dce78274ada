"""Wrong data that one receiver of a collective has, and no other."""

import pytest


@pytest.mark.parametrize(
    ("fault", "cause", "regrouped"),
    [("flip:step=4", "TRANSIENT", False), ("corrupt-receive:step=0", "DEVICE", True)],
)
def test_its_device_is_blamed_only_after_regrouping(shakedown, fault, cause, regrouped):
    small = "collective={operations: [broadcast], largest: 4KiB}"
    words = ("collective", "--set", small, "--backend", "cpu", "--replicas", 3, "--steps", 9)
    result = shakedown("run", *words, "--inject", f"{fault},layer=broadcast,replica=2", "--json")
    assert result.only_finding("kind", "replicas", "cause") == ("COLLECTIVE_CORRUPTION", [2], cause)
    assert (result.experiments().get("run replicas 0, 1") == "passed") == regrouped
    assert result.verdicts("replicas") == ["PASS", "PASS", "FAIL"]
