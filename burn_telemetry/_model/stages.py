"""The words that people use for the stages of training."""

#: A word in a metric's name, to the stage that it stands for.
STAGES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval"), "valid"),
    "test": "test",
}
