"""Work on files: replaying one through the pipeline, and sending one to a topic."""
