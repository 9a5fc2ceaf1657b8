"""The floor of `turnlog record`: it starts a server, and copies bytes to it and from it.

python byte_relay.py COMMAND...
"""

import os
import subprocess
import sys
import threading


def copy(source, target):
    while data := os.read(source, 65536):
        while data:
            data = data[os.write(target, data) :]
    os.close(target)


server = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
threading.Thread(target=copy, args=(0, server.stdin.fileno()), daemon=True).start()
copy(server.stdout.fileno(), 1)
os._exit(server.wait())
