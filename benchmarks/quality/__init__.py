"""Test-then-train error of stream-svm beside river and Vowpal Wabbit. See docs/accuracy.md."""
