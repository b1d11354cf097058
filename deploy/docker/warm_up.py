"""Compiles the kernel into NUMBA_CACHE_DIR while the image is built."""

from stream_svm.log.kafka_python import producer as batches
from stream_svm.options import LabelWait, ModelOptions
from stream_svm.service.config import Config
from stream_svm.service.warm_up import warm_up
from stream_svm.state.names import Names

batches.warm_up()
# Late labels, entities, many classes and a second shard call compiled functions of their own.
for options in (ModelOptions(entity=("card",)), ModelOptions(multiclass=True)):
    warm_up(
        Config(
            names=Names("warm-up"),
            inputs=("examples",),
            output="predictions",
            label_wait=LabelWait(wait_ms=1000),
            options=options,
            shards=2,
        )
    )
