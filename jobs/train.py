"""spark-submit jobs/train.py [--receipt=PLACE] ARGUMENTS: the arguments and exit status of `hierlib train`."""

from hierlib.cli.job import run

if __name__ == "__main__":
    run("train")
