"""The learner: it encodes examples, scores them and takes steps. Start with loop.py."""
