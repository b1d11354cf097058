"""From the bytes of a record to its id, features, label, weight and time, or to a fault."""

from stream_svm.messages.decoder import Decoder

__all__ = ["Decoder"]
