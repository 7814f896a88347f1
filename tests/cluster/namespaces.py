"""Hosts made of namespaces. They have no route to this machine's network, or to any other."""

import os
from contextlib import contextmanager

from support import need, need_program, run, start

SETTLE_IN = """
hostname "$1"
mount --bind "$2" /etc/hosts
mount -t tmpfs tmpfs /dev/shm
ip link set lo up
echo ready
exec sleep infinity
"""


class Host:
    def __init__(self, name, process_id):
        self.name, self.process_id = name, process_id
        self.enter = ["nsenter", "--target", process_id, "--net", "--mount", "--uts"]

    @property
    def here(self):
        """The words before a command that is to run on this host, in the working directory."""
        return [*self.enter, "env", "--chdir", os.getcwd()]

    def run(self, *command, **keywords):
        return run(*self.here, *command, **keywords)


@contextmanager
def host(name, hosts_file):
    need(os.geteuid() == 0, "sudo, or a root shell")
    need_program("ip", "iproute2")
    command = ["sh", "-ec", SETTLE_IN, "sh", name, hosts_file]
    holder = start("unshare", "--net", "--mount", "--uts", *command)
    try:
        assert holder.stdout.readline() == "ready\n", holder.communicate()
        yield Host(name, holder.pid)
    finally:
        holder.kill()
        holder.communicate()
