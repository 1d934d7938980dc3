import os

# Every Session that a test makes, in the command too, checks its graph after each pass.
os.environ["ONNXRUN_VERIFY_REWRITES"] = "1"
