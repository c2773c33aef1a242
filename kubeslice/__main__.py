"""The `kubeslice` program."""

import gc


def run() -> None:
    # A short-lived process makes little garbage, and collecting it would take a tenth of the run time.
    gc.set_threshold(200_000)
    from kubeslice.cli import main

    try:
        main(prog_name="kubeslice")
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
