"""Parser for the output of `api = metrics`."""

import re

SAMPLE = re.compile(r"reactord_(\w+)(?:\{(.*)\})? ([\d.]+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = []
        for line in text.splitlines():
            if not line.startswith("#"):
                name, labels, value = SAMPLE.fullmatch(line).groups("")
                labels = {key: re.sub(r"\\(.)", r"\1", label_value)
                          for key, label_value in LABEL.findall(labels)}
                self.samples.append((name, labels, float(value)))

    def values(self, name, **labels):
        """Returns the values of the samples that have `labels`. `name` omits "reactord_"."""
        expected = {key.rstrip("_"): label_value for key, label_value in labels.items()}
        return [value for sample_name, sample_labels, value in self.samples
                if sample_name == name and expected.items() <= sample_labels.items()]

    def sum(self, name, **labels):
        return sum(self.values(name, **labels))


def scrape_metrics(daemon, target="/metrics"):
    with daemon.client() as client:
        response = client.get(target)
    assert response.status == 200
    return Metrics(response.text)
