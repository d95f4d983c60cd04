"""The forms of a graph that older TensorRTs take."""
