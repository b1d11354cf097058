"""From the bytes of a record to an id, features, a label and a weight, or to a fault."""

from stream_svm.messages.decoder import Decoder

__all__ = ["Decoder"]
