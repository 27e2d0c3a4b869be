from mamdeploy.writers.tflite.graph import Graph


def arena_bytes(graph: Graph) -> int | None:
    return None
