"""The body of a worker process. It answers each job on standard input with a line of JSON."""

from __future__ import annotations

import json
import os
import sys
import traceback
from importlib import import_module

from jobs import End, Failure, Settings


def run(settings: Settings, target: str, *arguments: str) -> End:
    module, function = target.split(".")
    try:
        return End("passed", getattr(import_module(module), function)(settings, *arguments))
    except Failure as failure:
        return End("failed", str(failure)[-3000:])
    except Exception:
        return End("failed", traceback.format_exc()[-1500:])


def main() -> None:
    settings = Settings(*json.loads(sys.argv[1]))
    # What a library prints must not get among the replies.
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        for line in sys.stdin:
            print(json.dumps(run(settings, *json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    main()
