"""A classifier's metric: accuracy, overall and by class, and which classes it confuses."""

from collections import Counter
from collections.abc import Mapping, Sequence

from earsmith.scoring.metric import ConfusionMatrix, Metric, Rates, Summary, bootstrap_interval
from earsmith.scoring.rates import ErrorCounts


class Accuracy(Metric):
    higher_is_better = True

    def rates(self, counts: ErrorCounts) -> Rates:
        return {"accuracy": counts.accuracy}

    @property
    def headline(self) -> str:
        return "accuracy"

    def error_of(self, counts: ErrorCounts) -> float:
        return 1 - counts.accuracy

    def errors_and_size(self, counts: ErrorCounts) -> tuple[int, int]:
        return counts.wrong_clips, counts.clips

    @property
    def error_name(self) -> str:
        return "error rate"

    def summary(self, speakers: Sequence[str], outputs: Sequence[str]) -> Summary:
        matrix = self._matrix(outputs)
        correct = [1 - clip.wrong_clips for clip in self.counts]
        return {
            "accuracy": self.total.accuracy,
            "by_class": self.by_group(self.references),
            "labels": matrix.labels,
            "confusion": matrix.counts,
            "accuracy_interval": bootstrap_interval(correct, [1] * len(correct), speakers),
        }

    def clip_figures(self, clip: int) -> Mapping[str, float]:
        return {"correct": 1 - self.counts[clip].wrong_clips}

    def confusion_matrix(self) -> ConfusionMatrix:
        return self._matrix(self.hypotheses)

    def _matrix(self, outputs: Sequence[str]) -> ConfusionMatrix:
        pairs = Counter(zip(self.references, self.hypotheses, strict=True))
        labels = sorted({*outputs, *self.references})
        return ConfusionMatrix(labels, [[pairs[true, got] for got in labels] for true in labels])
