"""`stream-svm demo`: a broker, a producer of real data and the daemon, in one process."""

import threading


def run_demo(http: tuple[str, int], duration: float | None, stop: threading.Event) -> None:
    """Returns once `stop` is set, or the stream has run for `duration` seconds."""
    # `python -m stream_svm.demo.stream` imports this package too, and needs none of the daemon.
    from stream_svm.demo.show import run

    run(http, duration, stop)
