from stream_svm.cli import main

main(prog_name="stream-svm")
