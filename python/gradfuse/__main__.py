"""The command line."""

import signal
import sys

from . import _native


def main() -> None:
    # Python would act on an interrupt only once the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["gradfuse", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
