"""Files of examples, read as the messages that a topic would hold."""

from stream_svm.files.example_file import ExampleFile
from stream_svm.files.lines import Rows

__all__ = ["ExampleFile", "Rows"]
