"""`stream-svm demo`: a broker, a producer and the daemon, in one process."""
