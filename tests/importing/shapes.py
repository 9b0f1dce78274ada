"""The tables of models give their inputs as the words of --input."""


def inputs_of(words):
    inputs = []
    for word in words.split():
        name, _, rest = word.rpartition("=")
        shape, _, dtype = rest.partition(":")
        inputs.append({"name": name, "shape": [int(n) for n in shape.split("x")], "dtype": dtype})
    return inputs
