"""`stream-svm demo`: a broker, a producer of real data and the daemon, in one process."""
