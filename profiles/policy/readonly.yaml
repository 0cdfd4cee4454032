# Any program may run; the kernel refuses its writes to the host's files.
filesystem:
  workspace: read_only
