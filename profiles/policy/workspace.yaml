# The default: any program may run, and may write to the workspace.
filesystem:
  workspace: writable
