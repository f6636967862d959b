"""The first process of every container. It starts commands for the host, which hands it their pipes over a socket.

It runs on the host's Python, mounted read-only, so it asks nothing of the image. Only this folder is there, so its
imports are relative, and they are few because every container pays for its start.

When the host's end of the socket closes, for whatever reason, it exits, and the container goes with it.
"""
