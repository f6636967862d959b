"""The script that a container runs. Without arguments, it tells the host which libraries to mount."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    server = __import__("init.server").server
    if sys.argv[1:]:
        server.main(*sys.argv[1:])
    else:
        with open("/proc/self/maps") as maps:
            print(maps.read())
