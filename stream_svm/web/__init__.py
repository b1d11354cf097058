"""The daemon's HTTP side: probes, metrics, predictions and a live page. It only ever reads."""
