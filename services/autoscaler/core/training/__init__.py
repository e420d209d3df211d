"""PaddlePaddle's TrainingJob: its spec, the objects that run it, and its status."""
