"""The far side of `released.Version`: pickled calls on standard input, results on its output."""

import os
import pickle
import sys
import traceback

import earsmith


def main():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever earsmith prints must not mix with the replies.

    def reply(value):
        replies.write(pickle.dumps(value))
        replies.flush()

    reply(earsmith.__file__)
    while sys.stdin.buffer.peek(1):
        function, arguments, options = pickle.load(sys.stdin.buffer)
        try:
            function = getattr(earsmith, function) if isinstance(function, str) else function
            reply((function(*arguments, **options), None))
        except Exception:
            reply((None, traceback.format_exc()))


if __name__ == "__main__":
    main()
