import numpy as np
import pytest
from scipy import stats

from evenbench.analysis.stats.intervals import confidence, speedup, summarise, verdict
from evenbench.records.results import Speedup


def test_the_interval_is_scipys_paired_t_interval_on_logs():
    baseline, own = [1.0, 1.4, 0.9, 2.0], [0.8, 1.0, 0.75, 1.7]
    ratio = speedup(baseline, own, 0.99)
    expected = stats.ttest_rel(np.log(baseline), np.log(own)).confidence_interval(0.99)
    assert [ratio.low, ratio.high] == pytest.approx(np.exp(expected))
    assert ratio.value == pytest.approx(summarise(baseline).value / summarise(own).value)


@pytest.mark.parametrize(
    ("low", "value", "high", "word"),
    [
        (1.01, 1.2, 1.4, "faster"),
        (0.7, 0.8, 0.99, "slower"),
        (0.98, 1.0, 1.02, "tie"),
        (1.005, 1.01, 1.02, "tie"),
        (0.9, 1.0, 1.1, "unknown"),
        (0.99, 1.2, 1.5, "unknown"),
        (1.001, 1.02, 1.04, "unknown"),
        (None, 5.0, None, "unknown"),
    ],
)
def test_verdicts(low, value, high, word):
    assert verdict(Speedup(value=value, low=low, high=high), margin=0.03) == word


def test_more_contenders_and_more_looks_widen_the_interval():
    assert [confidence(2, False), confidence(2, True), confidence(5, True)] == pytest.approx([0.95, 0.99, 0.9975])


def test_one_value_has_no_interval():
    metric = summarise([2.0])
    assert (metric.value, metric.low, metric.high, metric.sd, metric.n) == (2.0, None, None, None, 1)
