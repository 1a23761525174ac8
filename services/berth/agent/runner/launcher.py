"""The one small process from which supervisors are forked, so that no pod starts an interpreter.

Standard input is a socket. For each socket that the agent sends over it, a supervisor is forked to
serve that one. It ends with the agent, and the supervisors go on without it.
"""

import gc
import os
import resource
import signal
import socket
import sys
from contextlib import suppress

from berth.agent.runner.supervisor import serve


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main(open_files: int) -> None:
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (open_files, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    # Whatever started the agent may have ignored or blocked signals, as `nohup` and `&` do.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        with suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, _reap)
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.freeze()  # A collection would copy every page that the forks share.
    while sockets := socket.recv_fds(agent, 1, 1)[1]:
        # If the fork fails, the agent finds the socket closed.
        with socket.socket(fileno=sockets[0]) as line, suppress(OSError):
            line.set_inheritable(False)
            if not os.fork():
                try:
                    agent.close()
                    serve(line)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
